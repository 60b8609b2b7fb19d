#include <algorithm>
#include <array>
#include <utility>

#include "host/algorithms/algorithms.hpp"

namespace tutti::host {
namespace {

/// Works on partial results, which are in the accumulator type, or for a function in the caller's.
class PrefixArithmetic {
 public:
  explicit PrefixArithmetic(const core::Call& call)
      : call_(call),
        has_function_(call.op == core::function_op),
        width_(has_function_ ? call.element_size() : kernels(call.type, call.op).width) {}

  [[nodiscard]] std::size_t width() const noexcept { return width_; }

  void load(const std::byte* values, std::byte* partial, std::size_t count) const {
    if (has_function_) return copy_bytes(values, count * width_, partial);
    widen(call_.type, call_.op, 1, values, partial, count);
  }
  void add(std::byte* partial, const std::byte* later, std::size_t count) const {
    if (!has_function_) return combine(call_.type, call_.op, partial, later, count);
    call_.function(std::array<const std::byte*, 2>{partial, later}, partial, count * width_);
  }
  void store(std::byte* partial, std::byte* out, std::size_t count) const {
    if (has_function_) return copy_bytes(partial, count * width_, out);
    finalize(call_.type, call_.op, 1, partial, out, count);
  }

 private:
  const core::Call& call_;
  bool has_function_;
  std::size_t width_;
};

}  // namespace

// A round receives one piece, and sends the one before.
Schedule scan_in_chain(RoundBuilder& r) {
  constexpr std::size_t piece_bytes = std::size_t{128} << 10U;
  const core::Call& call = *r.call;
  const bool is_inclusive = call.kind == core::Kind::scan;
  const PrefixArithmetic partials(call);
  const std::size_t width = call.element_size();
  const std::size_t total = call.in.count * size_of(call.type) / width;
  const std::size_t piece = std::max<std::size_t>(piece_bytes / partials.width(), 1);
  const std::size_t room = piece * partials.width();
  std::byte* const own = r.scratch(3 * room);
  std::byte* prefix = own + room;
  std::byte* in_flight = prefix + room;

  for (std::size_t start = 0; start < total; start += piece) {
    const std::size_t count = piece_at(start, piece, total);
    std::byte* const out = call.out.data + (start * width);
    if (r.rank != 0) r.receive(r.rank - 1, prefix, count * partials.width(), call.in.count);
    if (r.rank != 0 || start != 0) co_await RoundBuilder::exchange();

    partials.load(call.in.data + (start * width), r.rank == 0 ? prefix : own, count);
    if (!is_inclusive)
      r.rank == 0 ? reduce_for(call, {}, out, count * width) : partials.store(prefix, out, count);
    if (r.rank != 0) partials.add(prefix, own, count);
    if (is_inclusive) partials.store(prefix, out, count);
    if (r.rank + 1 != r.size) r.send(r.rank + 1, prefix, count * partials.width(), call.in.count);
    std::swap(prefix, in_flight);
  }
  co_await RoundBuilder::exchange();
}

}  // namespace tutti::host
