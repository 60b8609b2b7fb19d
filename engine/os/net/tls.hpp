#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

struct ssl_st;  // NOLINT(readability-identifier-naming): OpenSSL's SSL

namespace tutti::os {

/// One end of a TLS 1.3 connection with a pre-shared key. It does no I/O: each call takes what it
/// needs from the front of `input`, and appends to `output`. For one thread at a time.
class Tls {
 public:
  using Input = std::span<const std::byte>;
  using Output = std::vector<std::byte>;
  enum class Role : bool { client, server };
  enum class Progress : std::uint8_t { failed, waiting, done };

  static constexpr std::size_t record_bytes = 16384;
  /// Records between key updates: a third of what AES-GCM allows.
  static constexpr std::uint64_t usual_records_a_key = std::uint64_t{1} << 23U;

  /// The key has 32 bytes.
  Tls(Role role, std::string key, std::uint64_t records_per_key = usual_records_a_key);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  /// It is done only once the other end has proven the key.
  Progress handshake(Input& input, Output& output);
  /// Takes all of `plain`. After a failure, what it appends makes the other end fail too.
  void encrypt(Input plain, Output& output);
  /// As `read_some`. Bytes that have been changed end the stream with EBADMSG.
  std::ptrdiff_t decrypt(Input& input, std::span<std::byte> plain);
  /// Whether `decrypt` has more to give without input.
  [[nodiscard]] bool has_plain_text() const;

 private:
  struct Callbacks;

  ssl_st* ssl_ = nullptr;
  std::string key_;
  std::uint64_t records_per_key_;
  std::uint64_t records_ = 0;
  // Only during a call.
  Input* input_ = nullptr;
  Output* output_ = nullptr;
};

}  // namespace tutti::os
