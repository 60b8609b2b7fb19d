#include "threads.hpp"

#include <barrier>
#include <cstdio>
#include <thread>

#include "cli/process.hpp"
#include "os/environment.hpp"
#include "os/exit_guard.hpp"

namespace bench {
namespace {

/// An all-gather over the threads of all processes, by which their ranks meet.
class Meeting {
 public:
  Meeting(tutti::Group processes, std::size_t threads)
      : processes_(std::move(processes)),
        parts_(threads),
        barrier_(static_cast<std::ptrdiff_t>(threads)) {}

  void all_gather(std::size_t thread, std::span<const std::byte> mine, std::span<std::byte> all) {
    parts_[thread] = mine;
    barrier_.arrive_and_wait();
    if (thread == 0) {
      std::vector<std::byte> own;
      for (const auto part : parts_) own.insert(own.end(), part.begin(), part.end());
      all_.resize(all.size());
      processes_.all_gather(own, all_).sync();
    }
    barrier_.arrive_and_wait();
    std::ranges::copy(all_, all.begin());
  }

 private:
  tutti::Group processes_;
  std::vector<std::span<const std::byte>> parts_;
  std::vector<std::byte> all_;
  std::barrier<> barrier_;
};

/// Ranks of one process on one GPU run at the same time, where processes take turns. NCCL allows it
/// from 2.30 on. Their kernels must fit on the GPU together, and loading one would wait for
/// another.
void let_ranks_share_a_gpu() {
  for (const char* const setting :
       {"NCCL_MULTI_RANK_GPU_ENABLE=1", "NCCL_MAX_CTAS=4", "CUDA_MODULE_LOADING=EAGER"}) {
    const std::string name(setting, std::string_view(setting).find('='));
    if (tutti::os::read_variable(name.c_str()) == nullptr) tutti::os::add_variable(setting);
  }
}

}  // namespace

int run_on_threads(const Settings& settings, std::size_t count,
                   asio::awaitable<void> (*body)(BenchContext&)) {
  constexpr auto patience = std::chrono::seconds(30);
  const int ranks = static_cast<int>(count);
  if (settings.backend == Backend::nccl && tutti::cli::count_gpus() < ranks)
    let_ranks_share_a_gpu();
  tutti::Engine side(tutti::own_thread);
  const tutti::Group processes = side.join().sync();
  Meeting meeting(processes, count);

  const auto run_rank = [&](std::size_t thread) {
    const auto all_gather = [&](auto mine, auto all) { meeting.all_gather(thread, mine, all); };
    tutti::Engine engine(tutti::own_thread, {.max_pending = SIZE_MAX});
    try {
      const auto join = engine.join({.rank = (processes.rank() * ranks) + static_cast<int>(thread),
                                     .size = processes.size() * ranks,
                                     .device = settings.device(),
                                     .all_gather = all_gather});
      const auto job = [&, world = join.sync()]() -> asio::awaitable<void> {
        BenchContext stage(engine, settings, world);
        co_await body(stage);
        co_await world.barrier();
      };
      asio::co_spawn(engine.get_executor(), job, asio::use_future).get();
      engine.shutdown(patience).sync();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "tutti-bench: %s\n", error.what());
      tutti::os::exit_now(1);  // The other threads may be waiting for this one in NCCL.
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::size_t thread = 0; thread < count; ++thread) threads.emplace_back(run_rank, thread);
  threads.clear();
  side.shutdown(patience).sync();
  return 0;
}

}  // namespace bench
