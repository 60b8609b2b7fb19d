#pragma once

#include <string>
#include <utility>

#include "control/launch/config_value.hpp"

namespace tutti::control {

/// Carries the secret that `tutti run` has made. It holds for that launcher's store alone.
inline constexpr const char* store_secret_variable = "TUTTI_STORE_SECRET";

/// What all processes of a job know, or nothing. It never crosses a network.
class Secret {
 public:
  /// Who overhears a handshake can try guesses at leisure.
  static constexpr std::size_t shortest = 16;
  static constexpr std::size_t longest = 1024;

  Secret() = default;
  explicit Secret(std::string value) : value_(std::move(value)) {}

  explicit operator bool() const noexcept { return !value_.empty(); }
  [[nodiscard]] const std::string& reveal() const noexcept { return value_; }

  /// 32 bytes, which tell nothing of the key for another purpose: the HMAC-SHA256 of this one.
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

/// The user's own, for a job that has been given none. It is in a private file in the home folder,
/// or for a user who has no home to write to, in /tmp. The first use makes it.
core::MaybeError find_default_secret(const Environment& environment, Secret& secret);

}  // namespace tutti::control
