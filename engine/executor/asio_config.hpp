#pragma once

// Which Asio this build has.

#include "tutti/asio.hpp"

namespace tutti::executor {

#ifdef TUTTI_BOOST_ASIO
using NetError = ::boost::system::system_error;
inline constexpr const char* asio_flavour = "Boost.Asio";
inline constexpr int asio_version = BOOST_ASIO_VERSION;
#else
using NetError = ::asio::system_error;
inline constexpr const char* asio_flavour = "Asio";
inline constexpr int asio_version = ASIO_VERSION;
#endif

#if defined(ASIO_HAS_IO_URING_AS_DEFAULT) || defined(BOOST_ASIO_HAS_IO_URING_AS_DEFAULT)
inline constexpr bool uses_io_uring = true;
#else
inline constexpr bool uses_io_uring = false;
#endif

}  // namespace tutti::executor
