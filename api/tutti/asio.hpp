#pragma once

// The one place that picks the Asio flavour. The rest of tutti spells it `net::`.

#include <asio.hpp>
#include <asio/version.hpp>

#include <exception>
#include <utility>

#include "tutti/error.hpp"

static_assert(ASIO_VERSION >= 103300, "tutti needs Asio 1.33 or newer");

namespace tutti {
namespace net = ::asio;
}

/// Makes `co_await` and `use_future` throw a tutti::Error, and `as_tuple` hand it over.
template <>
struct asio::disposition_traits<tutti::Error> {
  static bool not_an_error(const tutti::Error& error) noexcept { return !error; }
  [[noreturn]] static void throw_exception(tutti::Error error) { throw std::move(error); }
  static std::exception_ptr to_exception_ptr(const tutti::Error& error) noexcept {
    return error ? std::make_exception_ptr(error) : nullptr;
  }
};
