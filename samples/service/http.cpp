#include "http.hpp"

#include <microhttpd.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace service {

Reply error_reply(unsigned status, std::string_view why) {
  std::string words(why);
  std::ranges::replace_if(words, [](char c) { return c == '"' || c == '\\' || c < ' '; }, ' ');
  return {status, R"({"error": ")" + words + "\"}\n"};
}

/// One request, from its headers until its reply has been sent or its client has gone.
struct HttpServer::Exchange : std::enable_shared_from_this<Exchange> {
  void answer(Reply given) {
    if (!reply) reply = std::move(given);
    if (std::exchange(suspended, false)) ::MHD_resume_connection(connection);
  }

  MHD_Connection* connection = nullptr;
  std::string body;
  std::optional<Reply> reply;
  bool suspended = false;
};

struct HttpServer::Callbacks {
  /// It is called for the headers, for each part of the body, at its end, and after a resume.
  static MHD_Result on_request(void* self, MHD_Connection* connection, const char* path,
                               const char* method, const char* /*version*/, const char* data,
                               std::size_t* size, void** state) {
    HttpServer& server = *static_cast<HttpServer*>(self);
    if (*state == nullptr) {
      const auto fresh = *server.open_.insert(std::make_shared<Exchange>()).first;
      fresh->connection = connection;
      *state = fresh.get();
      return MHD_YES;
    }
    Exchange& exchange = *static_cast<Exchange*>(*state);
    if (const std::size_t part = std::exchange(*size, 0); part != 0) {
      if (exchange.body.size() + part > longest_body) {
        exchange.answer(error_reply(MHD_HTTP_CONTENT_TOO_LARGE, "the body is too long"));
      } else {
        exchange.body.append(data, part);
      }
      return MHD_YES;
    }
    if (!exchange.reply) {
      server.handler_({method, path, std::move(exchange.body)},
                      [&server, weak = exchange.weak_from_this()](Reply reply) {
                        const auto open = weak.lock();
                        if (!open) return;
                        open->answer(std::move(reply));
                        server.run_after({});
                      });
    }
    if (exchange.reply) return send(connection, *exchange.reply, server.accepting_);
    ::MHD_suspend_connection(connection);
    exchange.suspended = true;
    return MHD_YES;
  }

  static MHD_Result send(MHD_Connection* connection, Reply& reply, bool keep_alive) {
    MHD_Response* const response = ::MHD_create_response_from_buffer(
        reply.body.size(), reply.body.data(), MHD_RESPMEM_MUST_COPY);
    ::MHD_add_response_header(response, "Content-Type", reply.type);
    if (reply.status == MHD_HTTP_SERVICE_UNAVAILABLE)
      ::MHD_add_response_header(response, "Retry-After", "1");
    if (!keep_alive) ::MHD_add_response_header(response, "Connection", "close");
    const MHD_Result result = ::MHD_queue_response(connection, reply.status, response);
    ::MHD_destroy_response(response);
    return result;
  }

  static void on_end(void* self, MHD_Connection* /*connection*/, void** state,
                     MHD_RequestTerminationCode /*how*/) {
    if (*state == nullptr) return;
    static_cast<HttpServer*>(self)->open_.erase(static_cast<Exchange*>(*state)->shared_from_this());
  }
};

HttpServer::HttpServer(const asio::any_io_executor& executor,
                       const asio::ip::tcp::endpoint& address, Handler handler)
    : handler_(std::move(handler)), events_(executor), timer_(executor) {
  constexpr unsigned idle_seconds = 60;
  try {
    asio::ip::tcp::acceptor listener(executor, address);
    address_ = listener.local_endpoint();
    daemon_ = ::MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, nullptr, nullptr,
                                 Callbacks::on_request, this, MHD_OPTION_LISTEN_SOCKET,
                                 listener.release(), MHD_OPTION_NOTIFY_COMPLETED, Callbacks::on_end,
                                 this, MHD_OPTION_CONNECTION_TIMEOUT, idle_seconds, MHD_OPTION_END);
    if (daemon_ == nullptr) throw std::runtime_error("libmicrohttpd does not start");
  } catch (const std::exception& error) {
    std::ostringstream words;
    words << "cannot serve at " << address << ": " << error.what()
          << "; give a free --port, and an --address of this machine";
    throw std::runtime_error(words.str());
  }
  events_.assign(::dup(::MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd));
  watch();
}

HttpServer::~HttpServer() {  // NOLINT(bugprone-exception-escape): only a failed allocation throws
  *self_ = nullptr;
  for (const auto& exchange : open_) {
    exchange->answer(error_reply(MHD_HTTP_SERVICE_UNAVAILABLE, "the service has stopped"));
  }
  ::MHD_run(daemon_);
  ::MHD_stop_daemon(daemon_);
}

void HttpServer::stop_accepting() {
  if (std::exchange(accepting_, false)) ::close(::MHD_quiesce_daemon(daemon_));
}

void HttpServer::watch() {
  events_.async_wait(asio::posix::descriptor_base::wait_read, [self = self_](const auto& error) {
    if (error || *self == nullptr) return;
    (*self)->run();
    (*self)->watch();
  });
}

void HttpServer::run() {
  ::MHD_run(daemon_);
  MHD_UNSIGNED_LONG_LONG milliseconds = 0;
  if (::MHD_get_timeout(daemon_, &milliseconds) != MHD_YES) return;
  run_after(std::chrono::milliseconds(milliseconds));
}

void HttpServer::run_after(std::chrono::milliseconds delay) {
  timer_.expires_after(delay);
  timer_.async_wait([self = self_](const auto& error) {
    if (!error && *self != nullptr) (*self)->run();
  });
}

}  // namespace service
