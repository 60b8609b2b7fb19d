// What tests ask of a FakeDriver. The seam itself is in fake_cuda.cpp, fake_graphs.cpp and
// fake_nccl.cpp.

#include "support/fake_driver.hpp"

#include <algorithm>

#include "core/util/text.hpp"

namespace test {

FakeDriver::FakeDriver(std::shared_ptr<FakeMachine> machine, int process, int device)
    : machine_(std::move(machine)), process_(process), device_(device) {
  const std::scoped_lock lock(machine_->mutex);
  default_stream_ = &machine_->make_stream(process_);
}

void FakeDriver::require(bool rule, std::string_view breach) const {
  if (!rule) machine_->violations.push_back(tutti::core::format("rank {}: {}", process_, breach));
}

std::string FakeDriver::describe(const Status& status) const {
  return tutti::core::format("{}: a fake error", status.call);
}

void* FakeDriver::allocate_on(int device, std::size_t bytes) {
  const std::scoped_lock lock(machine_->mutex);
  return machine_->allocate(bytes, device);
}

void FakeDriver::fail(const std::string& call, Status::Outcome outcome) {
  const std::scoped_lock lock(machine_->mutex);
  failing_[call] = outcome;
}

void FakeDriver::hang(const std::string& call) {
  const std::scoped_lock lock(machine_->mutex);
  hanging_.insert(call);
}

void FakeDriver::unhang() {
  const std::scoped_lock lock(machine_->mutex);
  hanging_.clear();
  machine_->run();
}

int FakeDriver::calls(const std::string& call) const {
  const std::scoped_lock lock(machine_->mutex);
  const auto found = calls_.find(call);
  return found == calls_.end() ? 0 : found->second;
}

int FakeDriver::all_calls() const {
  const std::scoped_lock lock(machine_->mutex);
  int sum = 0;
  for (const auto& [call, count] : calls_) sum += count;
  return sum;
}

std::vector<std::string> FakeDriver::endings() const {
  const std::scoped_lock lock(machine_->mutex);
  return endings_;
}

std::vector<std::string> FakeDriver::settings() const {
  const std::scoped_lock lock(machine_->mutex);
  return settings_;
}

std::thread::id FakeDriver::last_launcher() const {
  const std::scoped_lock lock(machine_->mutex);
  return last_launcher_;
}

int FakeDriver::multicast_groups() const {
  const std::scoped_lock lock(machine_->mutex);
  return static_cast<int>(std::ranges::count_if(machine_->comms, [](const FakeComm& comm) {
    return comm.rank == 0 && comm.has_multicast_group && !comm.freed;
  }));
}

bool FakeDriver::orders_launches() const {
  const std::scoped_lock lock(machine_->mutex);
  return std::ranges::all_of(machine_->comms, &FakeComm::orders_launches);
}

int FakeDriver::resources() const {
  const std::scoped_lock lock(machine_->mutex);
  return resources_;
}

}  // namespace test
