#include "os/files.hpp"

#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "core/text.hpp"
#include "os/random.hpp"

namespace tutti::os {

std::error_code replace_file(const std::filesystem::path& file, std::string_view content) {
  const std::string draft = core::text(file.string(), ".", random_id() % 1000000, ".part");
  std::ofstream out(draft, std::ios::binary);
  out << content;
  out.close();
  std::error_code error(out ? 0 : errno, std::generic_category());
  if (!error) std::filesystem::rename(draft, file, error);
  if (error) ::unlink(draft.c_str());
  return error;
}

std::string read_start(const std::filesystem::path& file, std::size_t limit,
                       std::error_code& error) {
  std::string content(limit, '\0');
  std::ifstream in(file, std::ios::binary);
  in.read(content.data(), static_cast<std::streamsize>(limit));
  error.assign(in.is_open() && !in.bad() ? 0 : errno, std::generic_category());
  content.resize(static_cast<std::size_t>(in.gcount()));
  return content;
}

}  // namespace tutti::os
