#include "os/net/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <utility>

#include "os/net/socket.hpp"

namespace tutti::os {

struct Tls::Callbacks {
  static int read(BIO* bio, char* into, std::size_t capacity, std::size_t* count) {
    Input* const input = static_cast<Tls*>(::BIO_get_data(bio))->input_;
    BIO_clear_retry_flags(bio);
    if (input == nullptr || input->empty()) {
      BIO_set_retry_read(bio);
      return 0;
    }
    *count = std::min(capacity, input->size());
    std::copy_n(input->data(), *count, reinterpret_cast<std::byte*>(into));
    *input = input->subspan(*count);
    return 1;
  }

  // A TLS alert that a read raises is dropped: the link is closed instead.
  static int write(BIO* bio, const char* from, std::size_t size, std::size_t* count) {
    Output* const output = static_cast<Tls*>(::BIO_get_data(bio))->output_;
    const auto bytes = std::as_bytes(std::span(from, size));
    try {
      if (output != nullptr) output->insert(output->end(), bytes.begin(), bytes.end());
    } catch (const std::bad_alloc&) {
      return 0;
    }
    *count = size;
    return 1;
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  static unsigned server_key(SSL* ssl, const char* /*identity*/, unsigned char* into,
                             unsigned capacity) {
    const std::string& key = static_cast<Tls*>(::BIO_get_data(::SSL_get_rbio(ssl)))->key_;
    if (key.size() > capacity) return 0;
    std::ranges::copy(key, into);
    return static_cast<unsigned>(key.size());
  }

  static unsigned client_key(SSL* ssl, const char* /*hint*/, char* identity, unsigned identity_room,
                             unsigned char* into, unsigned capacity) {
    identity[std::string_view("tutti").copy(identity, identity_room - 1)] = 0;
    return server_key(ssl, identity, into, capacity);
  }

  static BIO_METHOD* make_method() {
    BIO_METHOD* const method = ::BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tutti");
    if (method == nullptr) return nullptr;
    ::BIO_meth_set_read_ex(method, read);
    ::BIO_meth_set_write_ex(method, write);
    ::BIO_meth_set_ctrl(method, control);
    return method;
  }

  static SSL_CTX* make_context() {
    // The control thread may still be in a handshake while the exit handlers run.
    ::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
    SSL_CTX* const context = ::SSL_CTX_new(::TLS_method());
    if (context == nullptr) return nullptr;
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION);
    ::SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set1_groups_list(context, "P-256");
    ::SSL_CTX_set_psk_client_callback(context, client_key);
    ::SSL_CTX_set_psk_server_callback(context, server_key);
    ::SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    ::SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    return context;
  }
};

Tls::Tls(Role role, std::string key, std::uint64_t records_per_key)
    : key_(std::move(key)), records_per_key_(records_per_key) {
  static SSL_CTX* const context = Callbacks::make_context();
  static const BIO_METHOD* const method = Callbacks::make_method();
  BIO* const bio = context != nullptr && method != nullptr ? ::BIO_new(method) : nullptr;
  ssl_ = bio != nullptr ? ::SSL_new(context) : nullptr;
  if (ssl_ == nullptr) {
    ::BIO_free(bio);
    return;
  }
  ::BIO_set_data(bio, this);
  ::BIO_set_init(bio, 1);
  ::SSL_set_bio(ssl_, bio, bio);
  role == Role::client ? ::SSL_set_connect_state(ssl_) : ::SSL_set_accept_state(ssl_);
}

Tls::~Tls() { ::SSL_free(ssl_); }

// The program may use this thread's OpenSSL error queue too, so no error is left in it.
Tls::Progress Tls::handshake(Input& input, Output& output) {
  if (ssl_ == nullptr) return Progress::failed;
  input_ = &input;
  output_ = &output;
  const int result = ::SSL_do_handshake(ssl_);
  input_ = nullptr;
  output_ = nullptr;
  // A server could also finish the handshake with a certificate, without proving the key.
  if (result == 1 && ::SSL_session_reused(ssl_) == 1) return Progress::done;
  if (result != 1 && SSL_want_read(ssl_)) return Progress::waiting;
  ::ERR_clear_error();
  return Progress::failed;
}

void Tls::encrypt(Input plain, Output& output) {
  records_ += (plain.size() + record_bytes - 1) / record_bytes;
  if (records_ >= records_per_key_ && ::SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED) == 1)
    records_ = 0;
  output_ = &output;
  std::size_t written = 0;
  const bool failed =
      !plain.empty() && ::SSL_write_ex(ssl_, plain.data(), plain.size(), &written) != 1;
  output_ = nullptr;
  if (!failed) return;
  ::ERR_clear_error();
  output.insert(output.end(), 2 * record_bytes, std::byte{});
}

std::ptrdiff_t Tls::decrypt(Input& input, std::span<std::byte> plain) {
  std::size_t done = 0;
  bool failed = false;
  input_ = &input;
  while (done < plain.size() && (!input.empty() || has_plain_text())) {
    std::size_t count = 0;
    if (::SSL_read_ex(ssl_, &plain[done], plain.size() - done, &count) != 1) {
      failed = !SSL_want_read(ssl_);
      if (failed) break;
    }
    done += count;
  }
  input_ = nullptr;
  if (!failed) return static_cast<std::ptrdiff_t>(done);
  ::ERR_clear_error();
  errno = EBADMSG;
  return stream_ended;
}

bool Tls::has_plain_text() const { return ::SSL_pending(ssl_) != 0; }

}  // namespace tutti::os
