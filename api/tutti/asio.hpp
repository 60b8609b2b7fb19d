#pragma once

// Selects standalone Asio or Boost.Asio, which the rest of tutti calls `net::`.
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

// The library and the program share Asio objects, whose layout depends on Asio's version and on
// whether it uses io_uring. The CMake target defines the values that the library was built with.
#ifdef TUTTI_ASIO_VERSION
#define TUTTI_QUOTE_TOKEN(token) #token
#define TUTTI_QUOTE(macro) TUTTI_QUOTE_TOKEN(macro)
#ifdef TUTTI_BOOST_ASIO
#define TUTTI_PROGRAMS_ASIO BOOST_ASIO_VERSION
#else
#define TUTTI_PROGRAMS_ASIO ASIO_VERSION
#endif
static_assert(TUTTI_PROGRAMS_ASIO == TUTTI_ASIO_VERSION,
              "tutti was built with Asio " TUTTI_QUOTE(TUTTI_ASIO_VERSION) ", but this file has Asio " TUTTI_QUOTE(TUTTI_PROGRAMS_ASIO) "; put tutti's Asio first on the include path, or build tutti with yours");
#undef TUTTI_PROGRAMS_ASIO
#undef TUTTI_QUOTE
#undef TUTTI_QUOTE_TOKEN

#if defined(ASIO_HAS_IO_URING_AS_DEFAULT) || defined(BOOST_ASIO_HAS_IO_URING_AS_DEFAULT)
static_assert(TUTTI_ASIO_ON_IO_URING == 1,
              "tutti's Asio runs on epoll, but this file's on io_uring; build tutti with "
              "TUTTI_IO_URING=ON, or do not define ASIO_DISABLE_EPOLL");
#else
static_assert(TUTTI_ASIO_ON_IO_URING == 0,
              "tutti's Asio runs on io_uring, but this file's on epoll; link tutti::tutti, which "
              "defines ASIO_HAS_IO_URING and ASIO_DISABLE_EPOLL");
#endif
#endif

}  // namespace tutti

/// Makes `co_await` and `use_future` throw a tutti::Error, and `as_tuple` return it.
template <>
struct tutti::net::disposition_traits<tutti::Error> {
  static bool not_an_error(const tutti::Error& error) noexcept { return !error; }
  [[noreturn]] static void throw_exception(tutti::Error error) { throw std::move(error); }
  static std::exception_ptr to_exception_ptr(const tutti::Error& error) noexcept {
    return error ? std::make_exception_ptr(error) : nullptr;
  }
};
