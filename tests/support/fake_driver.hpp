#pragma once

#include <map>
#include <set>
#include <string>
#include <thread>

#include "support/fake_machine.hpp"
#include "support/gpu.hpp"

namespace test {

/// One rank's view of a FakeMachine, through the seam. It counts any use of a GPU other than
/// `device` as a violation.
class FakeDriver final : public tutti::nccl::Driver,
                         public std::enable_shared_from_this<FakeDriver> {
 public:
  using Status = tutti::nccl::Status;
  using Comm = tutti::nccl::Comm;
  using Event = tutti::nccl::Event;
  using Handle = tutti::nccl::StreamHandle;
  static constexpr int devices = 8;

  FakeDriver(std::shared_ptr<FakeMachine> machine, int process, int device);

  /// For the test's own "CUDA code".
  std::unique_ptr<Gpu> make_gpu();
  void* allocate_on(int device, std::size_t bytes);

  /// From now on the seam's function of this name fails, or blocks until `unhang`.
  void fail(const std::string& call, Status::Outcome outcome = Status::Outcome::failed);
  void hang(const std::string& call);
  void unhang();
  int capability = 90;
  enum class Windows : std::uint8_t { supported, unsupported, too_old };
  Windows windows = Windows::supported;
  std::map<std::string, std::string> nccl_settings;
  std::function<void()> on_init = [] {};  ///< Stands for what NCCL does on the host meanwhile.
  bool uses_sockets = true;  ///< Otherwise a finalize waits until the peers have called it.
  bool abort_waits_for_all_kernels = false;    ///< As its cudaFree does, for those of its GPU.
  std::atomic<bool> peers_are_frozen = false;  ///< Then only an abort ends a deregistration.

  /// Whether this thread is inside the fake, whose allocations are not tutti's.
  static bool inside_call() noexcept { return inside; }
  [[nodiscard]] int calls(const std::string& call) const;
  [[nodiscard]] int all_calls() const;
  /// The calls that end communicators, in order.
  [[nodiscard]] std::vector<std::string> endings() const;
  [[nodiscard]] std::thread::id last_launcher() const;
  /// "name: least to most CTAs" for each communicator, and "priority p" for each stream, in order.
  [[nodiscard]] std::vector<std::string> settings() const;
  /// The communicators that are alive and would each hold one on an NVLink switch.
  [[nodiscard]] int multicast_groups() const;
  /// Whether the kernels of all communicators would start in the order of their launches.
  [[nodiscard]] bool orders_launches() const;
  /// Contexts, streams, events, memory and communicators that tutti holds.
  [[nodiscard]] int resources() const;

  std::string load() override { return ""; }
  int device_count() override { return devices; }
  int compute_capability(int /*ordinal*/) override { return capability; }
  std::optional<std::string> setting(const std::string& name) override {
    return nccl_settings.contains(name) ? std::optional(nccl_settings.at(name)) : std::nullopt;
  }
  [[nodiscard]] std::string describe(const Status& status) const override;
  Status retain_context(int ordinal, tutti::nccl::Context& context) override;
  void release_context(int ordinal) override;
  tutti::nccl::Context current_context() override;
  void set_context(tutti::nccl::Context context) override;
  int relax_capture() override;
  void restore_capture(int mode) override;
  Status create_stream(Handle& stream, int priority) override;
  void destroy_stream(Handle stream) override;
  Status query_capture(Handle stream, tutti::nccl::CaptureState& state) override;
  Status create_event(Event& event) override;
  void destroy_event(Event event) override;
  Status record_event(Event event, Handle stream) override;
  Status wait_event(Handle stream, Event event) override;
  Status query_event(Event event) override;
  Status inspect(const void* pointer, tutti::nccl::Allocation& allocation) override;
  Status allocate(std::size_t bytes, std::byte*& pointer) override;
  void free(std::byte* pointer) override;
  Status allocate_async(std::size_t bytes, Handle stream, std::byte*& pointer) override;
  void free_async(std::byte* pointer, Handle stream) override;
  Status copy_async(std::byte* to, const std::byte* from, std::size_t bytes,
                    Handle stream) override;
  Status upload(std::byte* to, std::span<const std::byte> from, Handle stream) override;
  Status download(std::span<std::byte> to, const std::byte* from, Handle stream) override;
  Status move_to_new_pages(std::span<std::byte> memory) override;
  Status allocate_shareable(std::size_t bytes, std::byte*& pointer) override;
  void free_shareable(std::byte* pointer) override;
  Status load_kernels(tutti::nccl::Kernels& kernels) override;
  void unload_kernels(tutti::nccl::Kernels kernels) override;
  Status convert(tutti::nccl::Kernels kernels, const tutti::nccl::Conversion& conversion,
                 Handle stream) override;
  Status fold(tutti::nccl::Kernels kernels, const tutti::nccl::Fold& fold, Handle stream) override;
  Status watch_graph(Handle stream, std::function<void()> on_death) override;
  Status begin_capture(Handle stream) override;
  Status end_capture(Handle stream, tutti::nccl::Executable& executable) override;
  Status launch_graph(tutti::nccl::Executable executable, Handle stream) override;
  void destroy_graph(tutti::nccl::Executable executable) override;
  void trim_graph_memory(int ordinal) override;
  std::string choose_network(bool loopback) override {
    on_loopback = loopback;
    return {};
  }
  std::atomic<bool> on_loopback = false;
  std::uint64_t offer_key(const std::string& key) override {
    offered_key = std::hash<std::string>()(key) * (key.empty() ? 0 : 1);
    return has_tls ? offered_key.load() : 0;
  }
  bool has_tls = true;
  std::atomic<std::uint64_t> offered_key = 0;
  Status make_id(tutti::nccl::UniqueId& id) override;
  Status init(Comm& comm, const tutti::nccl::UniqueId& id, int rank, int size,
              const tutti::nccl::CommSettings& settings) override;
  Status split(Comm parent, int rank, const tutti::nccl::CommSettings& settings,
               Comm& child) override;
  void note_connected() override {}
  Status async_error(Comm comm) override;
  Status launch(Comm comm, std::span<const tutti::nccl::NcclOp> steps, Handle stream) override;
  Status register_memory(Comm comm, std::span<std::byte> memory,
                         tutti::nccl::Registration& registration) override;
  void deregister_memory(Comm comm, tutti::nccl::Registration registration) override;
  [[nodiscard]] bool has_windows() const override { return windows != Windows::too_old; }
  Status register_window(Comm comm, std::span<std::byte> memory,
                         tutti::nccl::Registration& window) override;
  void deregister_window(Comm comm, tutti::nccl::Registration window) override;
  [[nodiscard]] Status status_of_foreign_call(int result) const override {
    return {result == 0 ? Status::Outcome::ok : Status::Outcome::failed, "nccl", result};
  }
  Status finalize(Comm comm) override;
  Status destroy(Comm comm) override;
  Status abort(Comm comm) override;

 private:
  class Call;
  class FakeGpu;
  static inline thread_local bool inside = false;

  FakeStream& stream_of(Handle stream) const;
  FakeComm& use(Comm comm) const;
  FakeComm& join_clique(const std::string& key, int rank, std::size_t size,
                        const tutti::nccl::CommSettings& settings);
  Status allocate_counted(const Call& call, std::size_t bytes, std::byte*& pointer);
  void require(bool rule, std::string_view breach) const;

  std::shared_ptr<FakeMachine> machine_;
  int process_;
  int device_;
  FakeStream* default_stream_;
  std::map<std::string, Status::Outcome, std::less<>> failing_;
  std::set<std::string, std::less<>> hanging_;
  std::map<std::string, int, std::less<>> calls_;
  std::vector<std::string> endings_;
  std::vector<std::string> settings_;
  std::thread::id last_launcher_;
  int resources_ = 0;
  int graph_memory_ = 0;  ///< Those of the resources that only a trim gives back.
};

/// A call through the seam: it holds the machine's lock, and applies the faults that were asked
/// for.
class FakeDriver::Call {
 public:
  Call(FakeDriver& driver, const char* name, bool needs_context = true);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    machine_.run();
    inside = false;
  }

  void wait(const std::function<bool()>& ready) { machine_.wait(lock_, ready); }
  Status status;

 private:
  FakeMachine& machine_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace test
