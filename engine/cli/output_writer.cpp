#include "cli/output_writer.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <string>
#include <utility>

#include "cli/process.hpp"

namespace tutti::cli {
namespace {

constexpr std::size_t queue_limit = std::size_t{256} << 10U;

/// Returns an `errno`, or 0.
int write_all(int target, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t moved = ::write(target, bytes.data(), bytes.size());
    if (moved >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(moved));
    } else if (errno == EAGAIN) {
      pollfd room{.fd = target, .events = POLLOUT, .revents = 0};
      ::poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

}  // namespace

struct OutputWriter::Queue {
  void drain_to(int target) {
    std::unique_lock lock(mutex);
    while (error == 0) {
      changed.wait(lock, [this] { return closed || !waiting.empty(); });
      if (closed) return;
      const std::string bytes = std::exchange(waiting, {});
      lock.unlock();
      const int result = write_all(target, bytes);
      lock.lock();
      error = result;
      unwritten = error == 0 ? unwritten - bytes.size() : 0;
      ::eventfd_write(progress.get(), 1);
    }
  }

  File progress{checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")};
  std::mutex mutex;
  std::condition_variable changed;
  std::string waiting;
  std::size_t unwritten = 0;
  int error = 0;
  bool closed = false;
};

OutputWriter::OutputWriter(int target)
    : target_(target), is_terminal_(::isatty(target) != 0), queue_(std::make_shared<Queue>()) {}

OutputWriter::~OutputWriter() {
  const std::scoped_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_one();
}

void OutputWriter::write(const void* source, std::string_view tag, std::string_view text) {
  if (text.empty()) return;
  if (unfinished_ != source) end_line(unfinished_);
  std::string tagged;
  for (const char each : text) {
    const bool is_break = each == '\n' || each == '\r';
    if (at_start_ && (!is_break || (each == '\n' && unfinished_ == nullptr))) tagged += tag;
    tagged += each;
    at_start_ = is_break;
    unfinished_ = each == '\n' ? nullptr : source;
  }
  enqueue(tagged);
}

void OutputWriter::end_line(const void* source) {
  if (unfinished_ == nullptr || unfinished_ != source) return;
  unfinished_ = nullptr;
  at_start_ = true;
  enqueue("\n");
}

void OutputWriter::enqueue(std::string_view bytes) {
  // The thread starts lazily, since it is safer to fork ranks from a single-threaded process.
  if (!std::exchange(has_thread_, true))
    thread_ = os::Thread("tutti-output", [queue = queue_, to = target_] { queue->drain_to(to); });
  const std::scoped_lock lock(queue_->mutex);
  if (queue_->error != 0) return;
  queue_->waiting += bytes;
  queue_->unwritten += bytes.size();
  queue_->changed.notify_one();
}

bool OutputWriter::is_full() const {
  const std::scoped_lock lock(queue_->mutex);
  return queue_->unwritten >= queue_limit;
}

bool OutputWriter::is_flushed() const {
  const std::scoped_lock lock(queue_->mutex);
  return queue_->unwritten == 0;
}

int OutputWriter::error() const {
  const std::scoped_lock lock(queue_->mutex);
  return queue_->error;
}

int OutputWriter::progress() const noexcept { return queue_->progress.get(); }

void OutputWriter::acknowledge() const {
  eventfd_t ignored = 0;
  ::eventfd_read(progress(), &ignored);
}

}  // namespace tutti::cli
