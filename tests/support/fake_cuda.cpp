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

 private:
  void push(tutti::Stream stream, std::function<bool()> item) {
    const std::scoped_lock lock(machine_.mutex);
    driver_->stream_of(stream.handle()).items.push_back(std::move(item));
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

Status FakeDriver::create_stream(Handle& stream) {
  const Call call(*this, "create_stream");
  if (call.status.bad()) return call.status;
  stream = reinterpret_cast<Handle>(&machine_->make_stream(process_));
  ++resources_;
  return {};
}

void FakeDriver::destroy_stream(Handle /*stream*/) {
  const Call call(*this, "destroy_stream");
  --resources_;
}

Status FakeDriver::query_capture(Handle stream, bool& capturing) {
  const Call call(*this, "query_capture");
  capturing = stream_of(stream).capturing;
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
  FakeEvent* const own = &event_of(event);
  stream_of(stream).items.emplace_back([own, number = ++own->recorded] {
    own->reached = std::max(own->reached, number);
    return true;
  });
  return {};
}

Status FakeDriver::wait_event(Handle stream, Event event) {
  const Call call(*this, "wait_event");
  if (call.status.bad()) return call.status;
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

Status FakeDriver::allocate(std::size_t bytes, std::byte*& pointer) {
  const Call call(*this, "allocate");
  if (call.status.bad()) return call.status;
  pointer = machine_->allocate(bytes, device_);
  ++resources_;
  return {};
}

void FakeDriver::free(std::byte* pointer) {
  const Call call(*this, "free");
  machine_->memory.erase(pointer);
  --resources_;
}

Status FakeDriver::clone_async(const std::byte* source, std::size_t bytes, Handle stream,
                               std::byte*& copy) {
  const Call call(*this, "clone_async");
  if (call.status.bad()) return call.status;
  copy = machine_->allocate(bytes, device_);
  stream_of(stream).items.emplace_back([=] { return std::memcpy(copy, source, bytes) != nullptr; });
  ++resources_;
  return {};
}

void FakeDriver::free_async(std::byte* pointer, Handle stream) {
  const Call call(*this, "free_async");
  stream_of(stream).items.emplace_back(
      [&memory = machine_->memory, pointer] { return memory.erase(pointer) == 1; });
  --resources_;
}

}  // namespace test
