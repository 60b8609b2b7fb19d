#include "control/rendezvous/torch_store.hpp"

#include <cerrno>

#include "control/launch/store_locator.hpp"
#include "os/net/socket.hpp"

namespace tutti::control {
namespace {

/// A request is an opcode and its arguments. A string is a 64-bit length and that many bytes.
enum class Opcode : std::uint8_t { validate = 0, set = 1, get = 3, check = 5 };
constexpr std::uint32_t validation = 0x3C85F7CE;

/// After its first problem, it does nothing more.
class TorchClient {
 public:
  explicit TorchClient(const os::Endpoint& store) : socket_(os::connect_to(store)) {
    if (!socket_) problem = os::describe_errno(errno);
    put(Opcode::validate);
    put(validation);
  }

  void set(const std::string& key, const std::string& value) {
    put(Opcode::set);
    put_text(key);
    put_text(value);
  }

  bool has(const std::string& key) {
    put(Opcode::check);
    put(std::uint64_t{1});
    put_text(key);
    const auto missing = take<std::uint8_t>();
    if (missing > 1) problem = not_the_store;
    return problem.empty() && missing == 0;
  }

  std::string get(const std::string& key) {
    put(Opcode::get);
    put_text(key);
    const auto size = take<std::uint64_t>();
    if (size > StoreAdvertisement::max_bytes) problem = not_the_store;
    std::string value(problem.empty() ? size : 0, '\0');
    receive(std::as_writable_bytes(std::span(value)));
    return value;
  }

  std::string problem;

 private:
  static constexpr const char* not_the_store = "what answers there is not torchrun's store";

  void put(Scalar auto number) {
    const Bytes bytes = encode(number);
    request_.insert(request_.end(), bytes.begin(), bytes.end());
  }
  void put_text(const std::string& value) {
    put(std::uint64_t{value.size()});
    const Frame bytes = std::as_bytes(std::span(value));
    request_.insert(request_.end(), bytes.begin(), bytes.end());
  }
  template <Scalar Number>
  Number take() {
    Number number = 0;
    receive(std::as_writable_bytes(std::span(&number, 1)));
    return number;
  }

  /// Sends all requests first.
  void receive(std::span<std::byte> into) {
    const Bytes request = std::exchange(request_, {});
    for (Frame rest = request; !rest.empty() && is_ready(false);) {
      rest = rest.subspan(count(os::write_some(socket_, rest)));
    }
    while (!into.empty() && is_ready(true))
      into = into.subspan(count(os::read_some(socket_, into)));
  }
  bool is_ready(bool to_read) {
    if (problem.empty() && !os::wait_until_ready(socket_, to_read, deadline_)) {
      problem = "it does not answer";
    }
    return problem.empty();
  }
  std::size_t count(std::ptrdiff_t moved) {
    if (moved != os::stream_ended) return static_cast<std::size_t>(moved);
    problem = errno == 0 ? "it closed the connection" : os::describe_errno(errno);
    return 0;
  }

  os::UniqueFd socket_;
  core::TimePoint deadline_ = core::Clock::now() + std::chrono::seconds(5);
  Bytes request_;
};

}  // namespace

std::string set_in_torch_store(const os::Endpoint& store, const std::string& key,
                               const std::string& value) {
  TorchClient client(store);
  client.set(key, value);
  client.has(key);  // `set` has no reply, so this waits for it to be done.
  return client.problem;
}

std::string get_from_torch_store(const os::Endpoint& store, const std::string& key,
                                 std::string& value) {
  TorchClient client(store);
  value = client.has(key) ? client.get(key) : "";
  return client.problem;
}

}  // namespace tutti::control
