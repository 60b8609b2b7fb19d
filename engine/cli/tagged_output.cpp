#include "cli/tagged_output.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "core/text.hpp"

namespace tutti::cli {
namespace {

constexpr std::size_t pipe_size = 65536;
constexpr std::size_t longest_line = 16 * pipe_size;

bool write_all(int target, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t moved = ::write(target, bytes.data(), bytes.size());
    if (moved >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(moved));
    } else if (errno == EAGAIN) {
      pollfd room{.fd = target, .events = POLLOUT, .revents = 0};
      ::poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return errno != EPIPE;
    }
  }
  return true;
}

}  // namespace

bool TaggedOutput::emit(std::string_view lines) {
  std::string tagged;
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    tagged.append(tag_).append(line) += '\n';
    if (line.find_first_not_of(" \t\r") != std::string_view::npos)
      last_line_ = core::clip(line, 1000);
  }
  return write_all(target_, tagged);
}

bool TaggedOutput::pump() {
  if (descriptor() < 0) return true;
  std::array<char, pipe_size> buffer{};
  const ssize_t moved = ::read(descriptor(), buffer.data(), buffer.size());
  if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return true;
  if (moved <= 0) {
    source_.reset();
    return emit(std::exchange(partial_, {}));
  }
  partial_.append(buffer.data(), static_cast<std::size_t>(moved));
  const std::size_t whole =
      partial_.size() > longest_line ? partial_.size() : partial_.rfind('\n') + 1;
  const bool read = emit(std::string_view(partial_).substr(0, whole));
  partial_.erase(0, whole);
  return read;
}

bool TaggedOutput::finish() { return pump() && emit(std::exchange(partial_, {})); }

}  // namespace tutti::cli
