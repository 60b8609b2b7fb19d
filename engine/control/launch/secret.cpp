#include "control/launch/secret.hpp"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <unistd.h>

#include <array>
#include <cstdio>

#include "os/files.hpp"
#include "os/random.hpp"
#include "os/unique_fd.hpp"

namespace tutti::control {
namespace {

core::MaybeError take_secret(std::string_view given, const std::string& source, Secret& secret) {
  given = trim_input(given);
  if (given.size() < Secret::shortest || given.size() > Secret::longest) {
    return core::invalid(
        "{} holds {}{} bytes; give a secret of {} to {}, as `openssl rand -hex 16` makes", source,
        given.size() > Secret::longest ? "over " : "", std::min(given.size(), Secret::longest),
        Secret::shortest, Secret::longest);
  }
  secret = Secret(std::string(given));
  return {};
}

}  // namespace

std::string Secret::derive_key(std::string_view purpose) const {
  // The control thread may still be in a handshake while the exit handlers run.
  ::OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  ::HMAC(::EVP_sha256(), value_.data(), static_cast<int>(value_.size()),
         reinterpret_cast<const unsigned char*>(purpose.data()), purpose.size(), digest.data(),
         &size);
  return {digest.begin(), digest.begin() + size};
}

std::string Secret::derive_text(std::string_view purpose) const {
  std::string digits;
  for (const char each : derive_key(purpose)) {
    const auto byte = static_cast<unsigned char>(each);
    digits += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  }
  return digits;
}

std::string make_nonce() {
  return core::format("{:016x}{:016x}", os::random_id(), os::random_id());
}

core::MaybeError find_secret(std::string_view option, const Environment& environment,
                             Secret& secret) {
  if (!option.empty()) return take_secret(option, "JoinOptions::secret", secret);
  if (const ConfigValue given = variable(environment, "TUTTI_SECRET")) {
    return take_secret(given.trimmed(), given.source, secret);
  }
  const ConfigValue file = variable(environment, "TUTTI_SECRET_FILE");
  if (!file) return {};
  std::error_code error;
  const std::string content = os::read_start(file.trimmed(), 2 * Secret::longest, error);
  if (error) {
    return core::invalid("{}, which cannot be read: {}; give a file that holds the job's secret",
                         file.quote(), error.message());
  }
  return take_secret(content, file.quote() + ", which", secret);
}

core::MaybeError find_default_secret(const Environment& environment, Secret& secret) {
  namespace fs = std::filesystem;
  std::error_code error;
  const auto read_or_make = [&](const fs::path& file) {
    std::string content = os::read_own_start(file, 2 * Secret::longest, error);
    if (error != std::errc::no_such_file_or_directory) return content;
    error = os::create_file(file, make_nonce() + "\n");
    return error ? "" : os::read_own_start(file, 2 * Secret::longest, error);
  };
  const fs::path home = variable(environment, "HOME").value.value_or("");
  fs::path file = home / ".tutti-secret";
  const bool has_home = home.is_absolute() && os::is_own(home);
  std::string content = has_home ? read_or_make(file) : "";
  if (!has_home || (error && !os::is_own(file))) {
    file = core::format("/tmp/tutti-secret-{}", ::geteuid());
    content = read_or_make(file);
  }
  if (error) {
    return core::ErrorInfo{
        os::is_shortage(error.value()) ? Errc::resource_exhausted : Errc::io_error,
        core::format(
            "cannot keep a secret in {}: {}; set HOME to a folder of yours, or set TUTTI_SECRET",
            file.string(), os::describe_errno(error.value()))};
  }
  if ((fs::status(file, error).permissions() & (fs::perms::group_all | fs::perms::others_all)) !=
      fs::perms::none) {
    return core::invalid(
        "other users may have read {}; delete it, or if you trust them, run `chmod 600` on it",
        file.string());
  }
  return take_secret(content, file.string(), secret);
}

}  // namespace tutti::control
