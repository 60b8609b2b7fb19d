#pragma once

// The one place that picks the Asio flavour. The rest of tutti spells it `net::`.
// The CMake target defines TUTTI_BOOST_ASIO if the library was built with that option.

#ifdef TUTTI_BOOST_ASIO
#include <boost/asio.hpp>
#include <boost/asio/version.hpp>
#else
#include <asio.hpp>
#include <asio/version.hpp>
#endif

#include <exception>
#include <utility>

#include "tutti/error.hpp"

namespace tutti {

#ifdef TUTTI_BOOST_ASIO
namespace net = ::boost::asio;
static_assert(BOOST_ASIO_VERSION >= 103300, "tutti needs Boost 1.88 or newer");
#else
namespace net = ::asio;
static_assert(ASIO_VERSION >= 103300, "tutti needs Asio 1.33 or newer");
#endif

}  // namespace tutti

/// Makes `co_await` and `use_future` throw a tutti::Error, and `as_tuple` hand it over.
template <>
struct tutti::net::disposition_traits<tutti::Error> {
  static bool not_an_error(const tutti::Error& error) noexcept { return !error; }
  [[noreturn]] static void throw_exception(tutti::Error error) { throw std::move(error); }
  static std::exception_ptr to_exception_ptr(const tutti::Error& error) noexcept {
    return error ? std::make_exception_ptr(error) : nullptr;
  }
};
