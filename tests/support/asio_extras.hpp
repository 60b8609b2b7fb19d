#pragma once

// The parts of Asio that its main header leaves out, in the flavour of this build.

#ifdef TUTTI_BOOST_ASIO
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/experimental/parallel_group.hpp>
#else
#include <asio/experimental/awaitable_operators.hpp>
#include <asio/experimental/parallel_group.hpp>
#endif
