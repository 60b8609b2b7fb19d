#include "os/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>

#include "core/util/text.hpp"
#include "os/random.hpp"
#include "os/retry.hpp"

// These use raw descriptors. A stream's would leak through another thread's exec, and UniqueFd
// holds a global lock while `open` blocks.

namespace tutti::os {
namespace {

std::error_code error_of(std::ptrdiff_t result) {
  return {result < 0 ? errno : 0, std::generic_category()};
}

int open_file(const char* name, int flags) {
  return retry_interrupted([&] { return ::open(name, flags | O_CLOEXEC | O_NOCTTY, 0600); });
}

/// Writes a temporary file beside `file`, and has `publish` give it that name.
std::error_code write_atomically(const std::filesystem::path& file, std::string_view content,
                                 int (*publish)(const char*, const char*)) {
  const std::string temporary = core::format("{}.{}.part", file.string(), random_id());
  const int out = open_file(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL);
  if (out < 0) return error_of(out);
  std::error_code error;
  while (!content.empty() && !error) {
    const ssize_t moved =
        retry_interrupted([&] { return ::write(out, content.data(), content.size()); });
    error = error_of(moved);
    if (!error) content.remove_prefix(static_cast<std::size_t>(moved));
  }
  // A network file system may report a failed write only now.
  if (::close(out) != 0 && errno != EINTR && !error) error = error_of(-1);
  if (!error) error = error_of(publish(temporary.c_str(), file.c_str()));
  ::unlink(temporary.c_str());
  return error;
}

std::string read_and_close(int in, std::size_t limit, std::error_code& error) {
  error = error_of(in);
  if (in < 0) return {};
  std::string content;
  std::array<char, 4096> part{};
  while (content.size() < limit) {
    const std::size_t room = std::min(part.size(), limit - content.size());
    const ssize_t moved = retry_interrupted([&] { return ::read(in, part.data(), room); });
    error = error_of(moved);
    if (moved <= 0) break;
    content.append(part.data(), static_cast<std::size_t>(moved));
  }
  ::close(in);
  return content;
}

}  // namespace

std::error_code replace_file(const std::filesystem::path& file, std::string_view content) {
  return write_atomically(file, content, ::rename);
}

std::error_code create_file(const std::filesystem::path& file, std::string_view content) {
  const std::error_code error = write_atomically(file, content, ::link);
  return error == std::errc::file_exists ? std::error_code() : error;
}

std::string read_start(const std::filesystem::path& file, std::size_t limit,
                       std::error_code& error) {
  return read_and_close(open_file(file.c_str(), O_RDONLY), limit, error);
}

std::string read_own_start(const std::filesystem::path& file, std::size_t limit,
                           std::error_code& error) {
  const int in = open_file(file.c_str(), O_RDONLY | O_NONBLOCK);
  if (struct stat status{};
      in >= 0 && (::fstat(in, &status) != 0 || status.st_uid != ::geteuid())) {
    ::close(in);
    error = std::make_error_code(std::errc::operation_not_permitted);
    return {};
  }
  return read_and_close(in, limit, error);
}

bool is_own(const std::filesystem::path& file) {
  struct stat status{};
  return ::stat(file.c_str(), &status) == 0 && status.st_uid == ::geteuid();
}

std::string read_system_file(const std::filesystem::path& file) {
  std::error_code ignored;
  return read_start(file, SIZE_MAX, ignored);
}

}  // namespace tutti::os
