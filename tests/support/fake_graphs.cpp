#include "support/fake_driver.hpp"

namespace test {

using tutti::nccl::Executable;

FakeDriver::Status FakeDriver::watch_graph(Handle stream, std::function<void()> on_death) {
  const Call call(*this, "watch_graph");
  call.status.ok() ? stream_of(stream).capture->on_death.push_back(std::move(on_death))
                   : on_death();
  return call.status;
}

FakeDriver::Status FakeDriver::begin_capture(Handle stream) {
  const Call call(*this, "begin_capture");
  if (call.status.ok()) machine_->begin_capture(stream_of(stream));
  return call.status;
}

FakeDriver::Status FakeDriver::end_capture(Handle stream, Executable& executable) {
  const Call call(*this, "end_capture");
  if (call.status.ok()) {
    executable = machine_->end_capture(stream_of(stream));
    ++resources_;
  }
  stream_of(stream).capture = nullptr;
  return call.status;
}

FakeDriver::Status FakeDriver::launch_graph(Executable executable, Handle stream) {
  const Call call(*this, "launch_graph");
  last_launcher_ = std::this_thread::get_id();
  if (call.status.ok()) machine_->launch(executable, stream_of(stream));
  return call.status;
}

void FakeDriver::destroy_graph(Executable executable) {
  const Call call(*this, "destroy_graph");
  require(machine_->executables.erase(executable) == 1, "a graph was destroyed twice");
  --resources_;
}

void FakeDriver::trim_graph_memory(int /*ordinal*/) {
  const Call call(*this, "trim_graph_memory");
  resources_ -= std::exchange(graph_memory_, 0);
}

}  // namespace test
