#include "os/unique_fd.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <system_error>
#include <vector>

#include "core/util/fork_generation.hpp"

namespace tutti::os {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<bool> open;
};

Registry& registry();

void close_all_in_child() {
  std::vector<bool>& open = registry().open;
  for (std::size_t number = 0; number < open.size(); ++number) {
    if (open[number]) ::close(static_cast<int>(number));
    open[number] = false;
  }
  ++core::fork_count;
  registry().mutex.unlock();
}

// Never destroyed: descriptors are closed while statics are being torn down.
Registry& registry() {
  static Registry* const instance = [] {
    auto* made = new Registry;
    ::pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                     close_all_in_child);
    return made;
  }();
  return *instance;
}

}  // namespace

void watch_forks() { registry(); }

UniqueFd UniqueFd::from(const std::function<int()>& open) {
  const std::scoped_lock lock(registry().mutex);
  UniqueFd result;
  result.number_ = open();
  result.fork_generation_ = core::fork_count;
  if (result) {
    std::vector<bool>& known = registry().open;
    const auto index = static_cast<std::size_t>(result.number_);
    if (index >= known.size()) known.resize(2 * (index + 1));
    known[index] = true;
  }
  return result;
}

UniqueFd::~UniqueFd() {
  if (number_ < 0 || fork_generation_ != core::fork_count) return;
  const int error = errno;
  const std::scoped_lock lock(registry().mutex);
  registry().open[static_cast<std::size_t>(number_)] = false;
  ::close(number_);
  errno = error;
}

bool is_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

std::string describe_errno(int error) {
  std::string message = std::generic_category().message(error);
  if (error == EBADMSG) return "its bytes were changed on the way";
  if (error == EMFILE) message += " (raise the limit with `ulimit -n`)";
  if (error == ENFILE) message += " (raise the sysctl fs.file-max)";
  return message;
}

}  // namespace tutti::os
