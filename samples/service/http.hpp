#pragma once

#include <tutti/tutti.hpp>

#include <chrono>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>

struct MHD_Daemon;  // NOLINT(readability-identifier-naming)

namespace service {

struct Request {
  std::string_view method;
  std::string_view path;
  std::string body;
};

struct Reply {
  unsigned status = 200;
  std::string body{};
  const char* type = "application/json";
};

/// `{"error": "..."}`, with that status.
Reply error_reply(unsigned status, std::string_view why);

/// Call it once, at any time. If the client has gone by then, it does nothing.
using Respond = std::function<void(Reply)>;

/// libmicrohttpd, driven by an Asio executor that has one thread. It starts no thread of its own.
class HttpServer {
 public:
  using Handler = std::function<void(Request, Respond)>;

  static constexpr std::size_t longest_body = 4096;

  /// Throws if it cannot listen there.
  HttpServer(const asio::any_io_executor& executor, const asio::ip::tcp::endpoint& address,
             Handler handler);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  /// Requests that are still open get a 503.
  ~HttpServer();

  [[nodiscard]] const asio::ip::tcp::endpoint& address() const { return address_; }
  void stop_accepting();
  /// Whether all that has been asked has been answered, and sent.
  [[nodiscard]] bool idle() const { return open_.empty(); }

 private:
  struct Exchange;
  struct Callbacks;

  void run();
  void run_after(std::chrono::milliseconds delay);
  void watch();

  Handler handler_;
  asio::ip::tcp::endpoint address_;
  MHD_Daemon* daemon_ = nullptr;
  asio::posix::stream_descriptor events_;
  asio::steady_timer timer_;
  std::set<std::shared_ptr<Exchange>, std::owner_less<>> open_;
  bool accepting_ = true;
  /// For the waits that outlive it.
  std::shared_ptr<HttpServer*> self_ = std::make_shared<HttpServer*>(this);
};

}  // namespace service
