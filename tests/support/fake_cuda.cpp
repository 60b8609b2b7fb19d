#include <algorithm>
#include <array>
#include <cstring>

#include "core/text.hpp"
#include "support/fake_driver.hpp"

namespace test {
namespace {

using tutti::core::text;
using tutti::nccl::Context;
using Status = FakeDriver::Status;
using Outcome = Status::Outcome;

/// A context is the address of its device's element.
std::array<char, FakeDriver::devices> contexts;
thread_local char* current = nullptr;
thread_local bool relaxed = false;

FakeEvent& event_of(tutti::nccl::Event event) { return *reinterpret_cast<FakeEvent*>(event); }
Status ready_if(bool ready) { return {ready ? Outcome::ok : Outcome::pending}; }

void record_on(FakeStream& stream, FakeEvent& event) {
  stream.add([&event, number = ++event.recorded] {
    event.reached = std::max(event.reached, number);
    return true;
  });
}

void convert_now(const tutti::nccl::Conversion& c) {
  const auto with = [&]<class T>(T /*example*/) {
    for (std::size_t i = 0; i < c.count; ++i) {
      if (c.widens) {
        const T value =
            reinterpret_cast<const T*>(c.from)[(i / c.columns * c.pitch) + (i % c.columns)];
        reinterpret_cast<float*>(c.to)[i] = static_cast<float>(value) * c.scale;
      } else {
        reinterpret_cast<T*>(c.to)[i] = T(reinterpret_cast<const float*>(c.from)[i]);
      }
    }
  };
  c.type == tutti::DataType::float16 ? with(tutti::Float16{}) : with(tutti::BFloat16{});
}

}  // namespace

FakeDriver::Call::Call(FakeDriver& driver, const char* name, bool needs_context)
    : machine_(*driver.machine_), lock_(machine_.mutex) {
  inside = true;
  const std::string_view key = name;
  const auto counter = driver.calls_.find(key);
  ++(counter == driver.calls_.end() ? driver.calls_[name] : counter->second);
  if (needs_context) {
    if (current == nullptr) current = contexts.data();  // As the CUDA runtime does.
    const auto device = current - contexts.data();
    if (device != driver.device_ || !relaxed) {
      driver.require(device == driver.device_, text(name, " ran on GPU ", device));
      driver.require(relaxed, text(name, " could break another thread's graph capture"));
    }
  }
  if (driver.hanging_.contains(key)) wait([&] { return !driver.hanging_.contains(key); });
  if (const auto fault = driver.failing_.find(key); fault != driver.failing_.end())
    status = {fault->second, name, 1};
}

class FakeDriver::FakeGpu final : public Gpu {
 public:
  explicit FakeGpu(std::shared_ptr<FakeDriver> driver)
      : driver_(std::move(driver)), machine_(*driver_->machine_) {}

  void* allocate(std::size_t bytes) override {
    return driver_->allocate_on(driver_->device_, bytes);
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    const std::scoped_lock lock(machine_.mutex);
    if (bytes != 0) std::memcpy(to, from, bytes);
  }
  void free_something() override {
    std::unique_lock lock(machine_.mutex);
    machine_.wait(lock, [&] {
      return std::ranges::all_of(machine_.streams, [&](const FakeStream& stream) {
        return stream.process != driver_->process_ || stream.items.empty();
      });
    });
  }
  tutti::Stream make_stream() override {
    const std::scoped_lock lock(machine_.mutex);
    return reinterpret_cast<Handle>(&machine_.make_stream(driver_->process_));
  }
  void copy_async(void* to, const void* from, std::size_t bytes, tutti::Stream stream) override {
    push(stream, [=] { return std::memcpy(to, from, bytes) != nullptr; });
  }
  std::function<void()> hold(tutti::Stream stream) override {
    const auto open = std::make_shared<bool>(false);
    push(stream, [open] { return *open; });
    return [open, machine = driver_->machine_] {
      const std::scoped_lock lock(machine->mutex);
      *open = true;
      machine->run();
    };
  }
  bool idle(tutti::Stream stream) override {
    const std::scoped_lock lock(machine_.mutex);
    return driver_->stream_of(stream.handle()).items.empty();
  }
  CUevent_st* record(tutti::Stream stream) override {
    const std::scoped_lock lock(machine_.mutex);
    FakeEvent& event = machine_.events.emplace_back();
    record_on(driver_->stream_of(stream.handle()), event);
    machine_.run();
    return reinterpret_cast<CUevent_st*>(&event);
  }

  void begin_capture(tutti::Stream stream) override {
    const std::scoped_lock lock(machine_.mutex);
    machine_.begin_capture(driver_->stream_of(stream.handle()));
  }
  CUgraphExec_st* end_capture(tutti::Stream stream) override {
    const std::scoped_lock lock(machine_.mutex);
    return machine_.end_capture(driver_->stream_of(stream.handle()));
  }
  void launch(CUgraphExec_st* executable, tutti::Stream stream) override {
    const std::scoped_lock lock(machine_.mutex);
    machine_.launch(executable, driver_->stream_of(stream.handle()));
    machine_.run();
  }
  void destroy(CUgraphExec_st* executable) override {
    const std::scoped_lock lock(machine_.mutex);
    machine_.executables.erase(executable);
    machine_.run();
  }

 private:
  void push(tutti::Stream stream, std::function<bool()> item) {
    const std::scoped_lock lock(machine_.mutex);
    driver_->stream_of(stream.handle()).add(std::move(item));
    machine_.run();
  }

  std::shared_ptr<FakeDriver> driver_;
  FakeMachine& machine_;
};

std::unique_ptr<Gpu> FakeDriver::make_gpu() {
  return std::make_unique<FakeGpu>(shared_from_this());
}

FakeStream& FakeDriver::stream_of(Handle stream) const {
  return stream == nullptr ? *default_stream_ : *reinterpret_cast<FakeStream*>(stream);
}

Status FakeDriver::retain_context(int ordinal, Context& context) {
  const Call call(*this, "retain_context", false);
  if (call.status.bad()) return call.status;
  require(ordinal == device_, text("a context was created on GPU ", ordinal));
  context = reinterpret_cast<Context>(&contexts.at(static_cast<std::size_t>(ordinal)));
  ++resources_;
  return {};
}

void FakeDriver::release_context(int /*ordinal*/) {
  const Call call(*this, "release_context", false);
  --resources_;
}

Context FakeDriver::current_context() { return reinterpret_cast<Context>(current); }
void FakeDriver::set_context(Context context) { current = reinterpret_cast<char*>(context); }
int FakeDriver::relax_capture() { return std::exchange(relaxed, true) ? 1 : 0; }
void FakeDriver::restore_capture(int mode) { relaxed = mode != 0; }

Status FakeDriver::create_stream(Handle& stream, int priority) {
  const Call call(*this, "create_stream");
  if (call.status.bad()) return call.status;
  stream = reinterpret_cast<Handle>(&machine_->make_stream(process_));
  settings_.push_back(text("priority ", priority));
  ++resources_;
  return {};
}

void FakeDriver::destroy_stream(Handle /*stream*/) {
  const Call call(*this, "destroy_stream");
  --resources_;
}

Status FakeDriver::query_capture(Handle stream, tutti::nccl::CaptureState& state) {
  const Call call(*this, "query_capture");
  if (const auto& graph = stream_of(stream).capture)
    state = {tutti::nccl::CaptureState::Phase::active, graph->id};
  return call.status;
}

Status FakeDriver::create_event(Event& event) {
  const Call call(*this, "create_event");
  if (call.status.bad()) return call.status;
  event = reinterpret_cast<Event>(&machine_->events.emplace_back());
  ++resources_;
  return {};
}

void FakeDriver::destroy_event(Event /*event*/) {
  const Call call(*this, "destroy_event");
  --resources_;
}

Status FakeDriver::record_event(Event event, Handle stream) {
  const Call call(*this, "record_event");
  if (call.status.bad()) return call.status;
  require(!stream_of(stream).capture,
          "an event was recorded in a capture, where it cannot be queried");
  record_on(stream_of(stream), event_of(event));
  return {};
}

Status FakeDriver::wait_event(Handle stream, Event event) {
  const Call call(*this, "wait_event");
  if (call.status.bad()) return call.status;
  require(!stream_of(stream).capture, "a capture was made to wait for an event from outside it");
  const FakeEvent* const own = &event_of(event);
  stream_of(stream).items.emplace_back(
      [own, number = own->recorded] { return own->reached >= number; });
  return {};
}

Status FakeDriver::query_event(Event event) {
  const Call call(*this, "query_event");
  return call.status.bad() ? call.status
                           : ready_if(event_of(event).reached == event_of(event).recorded);
}

Status FakeDriver::inspect(const void* pointer, tutti::nccl::Allocation& allocation) {
  const Call call(*this, "inspect");
  const auto* const address = static_cast<const std::byte*>(pointer);
  auto found = machine_->memory.upper_bound(address);
  if (found == machine_->memory.begin()) return call.status;
  --found;
  const std::byte* const end = found->first + found->second.bytes.size();
  if (std::less()(address, end)) {
    allocation = {tutti::nccl::Allocation::Place::device, found->second.device,
                  reinterpret_cast<std::uintptr_t>(end)};
  }
  return call.status;
}

Status FakeDriver::allocate_counted(const Call& call, std::size_t bytes, std::byte*& pointer) {
  constexpr std::size_t capacity = std::size_t{1} << 32U;
  if (bytes > capacity) return {Outcome::failed, "allocate", 2};
  if (call.status.bad()) return call.status;
  pointer = machine_->allocate(bytes, device_);
  ++resources_;
  return {};
}

Status FakeDriver::allocate(std::size_t bytes, std::byte*& pointer) {
  return allocate_counted(Call(*this, "allocate"), bytes, pointer);
}

void FakeDriver::free(std::byte* pointer) {
  const Call call(*this, "free");
  machine_->memory.erase(pointer);
  --resources_;
}

Status FakeDriver::allocate_async(std::size_t bytes, Handle /*stream*/, std::byte*& pointer) {
  return allocate_counted(Call(*this, "allocate_async"), bytes, pointer);
}

void FakeDriver::free_async(std::byte* pointer, Handle stream) {
  const Call call(*this, "free_async");
  const auto erase = [&memory = machine_->memory, pointer] { return memory.erase(pointer) == 1; };
  FakeStream& own = stream_of(stream);
  own.capture ? void(own.capture->on_death.emplace_back(erase)) : own.add(erase);
  own.capture ? ++graph_memory_ : --resources_;
}

Status FakeDriver::copy_async(std::byte* to, const std::byte* from, std::size_t bytes,
                              Handle stream) {
  const Call call(*this, "copy_async");
  if (call.status.ok())
    stream_of(stream).add([=] { return std::memcpy(to, from, bytes) != nullptr; });
  return call.status;
}

Status FakeDriver::allocate_shareable(std::size_t bytes, std::byte*& pointer) {
  return allocate_counted(Call(*this, "allocate_shareable"), bytes, pointer);
}

void FakeDriver::free_shareable(std::byte* pointer) {
  const Call call(*this, "free_shareable");
  for (const FakeComm& comm : machine_->comms) {
    require(comm.freed || !comm.registered.contains(pointer), "registered memory was freed");
  }
  machine_->memory.erase(pointer);
  --resources_;
}

Status FakeDriver::load_kernels(tutti::nccl::Kernels& kernels) {
  const Call call(*this, "load_kernels");
  if (call.status.bad()) return call.status;
  kernels = reinterpret_cast<tutti::nccl::Kernels>(this);
  ++resources_;
  return {};
}

void FakeDriver::unload_kernels(tutti::nccl::Kernels /*kernels*/) {
  const Call call(*this, "unload_kernels");
  --resources_;
}

Status FakeDriver::convert(tutti::nccl::Kernels /*kernels*/,
                           const tutti::nccl::Conversion& conversion, Handle stream) {
  const Call call(*this, "convert");
  if (call.status.bad()) return call.status;
  stream_of(stream).add([conversion] {
    convert_now(conversion);
    return true;
  });
  return {};
}

}  // namespace test
