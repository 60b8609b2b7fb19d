#pragma once

#include <string>
#include <utility>

#include "control/launch/config_value.hpp"

namespace tutti::control {

/// Carries the secret that `tutti run` has made. It is valid only for that launcher's store.
inline constexpr const char* store_secret_variable = "TUTTI_STORE_SECRET";

/// The secret that all processes of a job share; it may be empty. No link ever carries it.
class Secret {
 public:
  /// Anyone who records a handshake can try guesses offline.
  static constexpr std::size_t shortest = 16;
  static constexpr std::size_t longest = 1024;

  Secret() = default;
  explicit Secret(std::string value) : value_(std::move(value)) {}

  explicit operator bool() const noexcept { return !value_.empty(); }
  [[nodiscard]] const std::string& reveal() const noexcept { return value_; }

  /// The 32-byte HMAC-SHA256 of `purpose`. It reveals nothing about the keys for other purposes.
  [[nodiscard]] std::string derive_key(std::string_view purpose) const;
  /// The same, in hexadecimal.
  [[nodiscard]] std::string derive_text(std::string_view purpose) const;

 private:
  std::string value_;
};

/// 128 random bits, in hexadecimal.
std::string make_nonce();

/// From `option`, TUTTI_SECRET, or the file that TUTTI_SECRET_FILE names, in that order. No error
/// quotes it.
core::MaybeError find_secret(std::string_view option, const Environment& environment,
                             Secret& secret);

/// The user's default secret, for a job that was given none. It is in a private file in the home
/// folder, or in /tmp if there is no writable home. The first use creates it.
core::MaybeError find_default_secret(const Environment& environment, Secret& secret);

}  // namespace tutti::control
