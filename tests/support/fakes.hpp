#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/fake_driver.hpp"

namespace test {

/// A fake machine with a driver for each rank. Rank r uses GPU r + 1, so a stray call lands on
/// GPU 0. Its end fails the test if the vendors' rules were broken.
class Fakes {
 public:
  explicit Fakes(int ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      drivers_.push_back(std::make_shared<FakeDriver>(machine_, rank, device(rank)));
    }
  }
  Fakes(const Fakes&) = delete;
  Fakes& operator=(const Fakes&) = delete;
  ~Fakes() {  // NOLINT(bugprone-exception-escape): FAIL_CHECK does not throw
    for (const auto& driver : drivers_) driver->unhang();
    const std::scoped_lock lock(machine_->mutex);
    for (const std::string& violation : machine_->violations) FAIL_CHECK(violation);
  }

  static int device(int rank) { return (rank % (FakeDriver::devices - 1)) + 1; }
  const std::shared_ptr<FakeDriver>& operator[](int rank) const {
    return drivers_.at(static_cast<std::size_t>(rank));
  }

 private:
  std::shared_ptr<FakeMachine> machine_ = std::make_shared<FakeMachine>();
  std::vector<std::shared_ptr<FakeDriver>> drivers_;
};

/// A log sink that keeps what it is told.
class Log {
 public:
  void operator()(tutti::LogLevel /*level*/, std::string_view line) {
    const std::scoped_lock lock(mutex_);
    text_.append(line) += '\n';
  }
  [[nodiscard]] std::string text() const {
    const std::scoped_lock lock(mutex_);
    return text_;
  }

 private:
  mutable std::mutex mutex_;
  std::string text_;
};

}  // namespace test
