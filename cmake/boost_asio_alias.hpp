#pragma once

namespace boost::asio {}
namespace asio = boost::asio;
