#include "cli/tagged_output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/util/text.hpp"

namespace tutti::cli {
namespace {

constexpr std::size_t read_size = 65536;
constexpr std::size_t max_line = 16 * read_size;
/// Long enough for most lines that are written in pieces to be completed.
constexpr core::Duration line_timeout = std::chrono::milliseconds(30);

}  // namespace

void TaggedOutput::emit(std::size_t bytes) {
  if (bytes == 0) return;
  const std::string_view text(held_.data(), bytes);
  target_.write(this, tag_, text);
  if (const std::size_t end = text.find_last_not_of(" \t\r\n"); end != std::string_view::npos) {
    const std::size_t start = text.find_last_of("\r\n", end) + 1;
    if (start != 0 || !in_line_) last_line_.clear();
    last_line_ = std::string(core::clip(last_line_.append(text, start, end + 1 - start), 1000));
  }
  in_line_ = text.back() != '\n' && text.back() != '\r';
  held_.erase(0, bytes);
  due_ = core::never;
}

std::size_t TaggedOutput::pump() {
  if (source_.get() < 0) return 0;
  std::array<char, read_size> buffer{};
  const ssize_t moved = ::read(source_.get(), buffer.data(), buffer.size());
  if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  if (moved <= 0) {
    source_.reset();
    show_unfinished();
    target_.end_line(this);
    return 0;
  }
  const std::string_view chunk(buffer.data(), static_cast<std::size_t>(moved));
  held_ += chunk;
  if (const std::size_t end = chunk.rfind('\n'); end != std::string_view::npos) {
    emit(held_.size() - (chunk.size() - end - 1));
    has_return_ = false;
  }
  if (held_.size() > max_line) show_unfinished();
  has_return_ = has_return_ || held_.find('\r') != std::string::npos;
  if (!held_.empty() && (has_return_ || target_.is_terminal()))
    due_ = std::min(due_, core::Clock::now() + line_timeout);
  return chunk.size();
}

void TaggedOutput::show_unfinished() { emit(held_.size()); }

// The rank's descendants may keep writing, so this reads no more than the stream could have held.
void TaggedOutput::finish() {
  const auto capacity = static_cast<std::size_t>(std::max(::fcntl(source_.get(), F_GETPIPE_SZ), 0));
  for (std::size_t copied = 0; copied < std::max(capacity, max_line);) {
    const std::size_t moved = pump();
    if (moved == 0) break;
    copied += moved;
  }
  show_unfinished();
  target_.end_line(this);
}

}  // namespace tutti::cli
