#include "tutti/torch/errors.hpp"

#include <algorithm>
#include <utility>

namespace tutti::pytorch {
namespace {

std::string message_of(const Error& error) {
  const bool is_late = error.code() == Errc::timed_out && !error.culprits().empty();
  return c10::str(error.what(),
                  is_late ? "; if that is expected, raise the timeout of the process group" : "");
}

}  // namespace

BackendError::BackendError(tutti::Error error)
    : c10::DistBackendError(message_of(error), nullptr), error_(std::move(error)) {}

void refuse(std::string message) {
  throw BackendError(Error(Errc::invalid_argument, std::move(message)));
}

Error with_world_ranks(const Error& error, std::span<const int> world_ranks) {
  std::string message = error.what();
  std::vector<int> culprits;
  for (const int rank : error.culprits()) {
    const auto index = static_cast<std::size_t>(rank);
    culprits.push_back(index < world_ranks.size() ? world_ranks[index] : rank);
    if (culprits.back() != rank)
      message += c10::str("; rank ", rank, " of that group is world rank ", culprits.back());
  }
  if (std::ranges::equal(culprits, error.culprits())) return error;
  return {static_cast<Errc>(error.code().value()), std::move(message), std::move(culprits),
          error.buffers_released()};
}

Hooks& hooks() noexcept {
  static Hooks own;
  return own;
}

}  // namespace tutti::pytorch
