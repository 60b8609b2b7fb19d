#include "control/secret.hpp"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <cinttypes>
#include <cstdio>

#include "os/files.hpp"
#include "os/random.hpp"

namespace tutti::control {
namespace {

core::Fault take_secret(std::string_view given, const std::string& source, Secret& secret) {
  given = tidy(given);
  if (given.size() < Secret::shortest || given.size() > Secret::longest) {
    return core::invalid(source, " holds ", given.size() > Secret::longest ? "over " : "",
                         std::min(given.size(), Secret::longest), " bytes; give a secret of ",
                         Secret::shortest, " to ", Secret::longest,
                         ", as `openssl rand -hex 16` makes");
  }
  secret = Secret(std::string(given));
  return {};
}

}  // namespace

std::string Secret::sign(Frame message) const {
  // The control thread may still be greeting someone while the exit handlers run.
  ::OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  ::HMAC(::EVP_sha256(), value_.data(), static_cast<int>(value_.size()),
         reinterpret_cast<const unsigned char*>(message.data()), message.size(), digest.data(),
         &size);
  return {digest.begin(), digest.begin() + size};
}

bool Secret::has_signed(Frame message, const std::string& signature) const {
  const std::string right = sign(message);
  return !right.empty() && right.size() == signature.size() &&
         ::CRYPTO_memcmp(right.data(), signature.data(), right.size()) == 0;
}

std::string make_nonce() {
  std::array<char, 33> digits{};
  std::snprintf(digits.data(), digits.size(), "%016" PRIx64 "%016" PRIx64, os::random_id(),
                os::random_id());
  return digits.data();
}

core::Fault find_secret(std::string_view option, const Environment& environment, Secret& secret) {
  if (!option.empty()) return take_secret(option, "JoinOptions::secret", secret);
  if (const Setting given = variable(environment, "TUTTI_SECRET")) {
    return take_secret(given.word(), given.source, secret);
  }
  const Setting file = variable(environment, "TUTTI_SECRET_FILE");
  if (!file) return {};
  std::error_code error;
  const std::string content = os::read_start(file.word(), 2 * Secret::longest, error);
  if (error) {
    return core::invalid(file.quote(), ", which cannot be read: ", error.message(),
                         "; give a file that holds the job's secret");
  }
  return take_secret(content, file.quote() + ", which", secret);
}

}  // namespace tutti::control
