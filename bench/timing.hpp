#pragma once

#include "results.hpp"
#include "stage.hpp"
#include "subject.hpp"

namespace bench {

/// Times and checks one operation as the flags say. A collective, whose result all ranks get.
asio::awaitable<Measurement> measure(Stage& stage, const Operation& operation, bool in_place);

}  // namespace bench
