// A test's own "CUDA code" on the fake machine. It does not pass the seam, so it meets no faults.

#include <algorithm>
#include <cstring>

#include "support/fake_driver.hpp"

namespace test {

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
  void free(void* memory) override {
    free_something();
    const std::scoped_lock lock(machine_.mutex);
    machine_.memory.erase(static_cast<std::byte*>(memory));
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
    event.recorded = 1;
    driver_->stream_of(stream.handle()).add([&event] {
      event.reached = 1;
      return true;
    });
    machine_.run();
    return reinterpret_cast<CUevent_st*>(&event);
  }

  int nccl_sum(ncclComm* comm, void* values, std::size_t count, tutti::Stream stream) override {
    auto* const data = static_cast<std::byte*>(values);
    const tutti::nccl::NcclOp sum{{}, tutti::DataType::int32, {}, 0, data, data, count};
    return driver_->launch(reinterpret_cast<Comm>(comm), {&sum, 1}, stream.handle()).code;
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

}  // namespace test
