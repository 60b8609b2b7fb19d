#pragma once

// `&&` and `||`, which Asio's main header leaves out, in the flavour of this build.

#ifdef TUTTI_BOOST_ASIO
#include <boost/asio/experimental/awaitable_operators.hpp>
#else
#include <asio/experimental/awaitable_operators.hpp>
#endif
