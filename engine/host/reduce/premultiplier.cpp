#include "host/reduce/premultiplier.hpp"

#include <algorithm>
#include <array>

#include "core/ops/scalar.hpp"
#include "host/reduce/reduction.hpp"

namespace tutti::host {
namespace {

constexpr std::size_t elements_per_step = std::size_t{32} << 10U;

}  // namespace

const core::Call& Premultiplier::begin(const core::Call& call) {
  call_ = &call;
  scaled_count_ = rounded_count_ = 0;
  sum_ = call;
  sum_.op = Op::sum;
  sum_.type = wide_type(call.type);
  const std::size_t width = size_of(sum_.type);
  const bool widens = sum_.type != call.type;
  const bool in_place = core::traits(call.kind).in == core::Shape::one && call.out.count != 0;
  scaled_ = call.out.data;
  if (widens || !in_place) {
    const std::size_t results = widens && !in_place ? call.out.count : 0;
    scratch_ = std::make_unique_for_overwrite<Bytes>((call.in.count + results) * width);
    scaled_ = scratch_.get();
  }
  sum_.in.data = scaled_;
  if (widens && call.out.count != 0)
    sum_.out.data = scaled_ + (in_place ? 0 : call.in.count * width);
  return sum_;
}

bool Premultiplier::scale_some() {
  constexpr std::size_t block = 256;
  const std::size_t end = std::min(call_->in.count, scaled_count_ + elements_per_step);
  if (scaled_count_ == end) return false;
  const std::size_t width = size_of(sum_.type);
  const core::Scalar factor = core::to_scalar(sum_.type, call_->scale);
  alignas(64) std::array<std::byte, block * sizeof(factor)> factors{};
  for (std::size_t i = 0; i < block; ++i)
    std::copy_n(factor.bytes.data(), width, &factors[i * width]);
  while (scaled_count_ < end) {
    const std::size_t count = std::min(block, end - scaled_count_);
    const std::byte* const from = call_->in.data + (scaled_count_ * size_of(call_->type));
    std::byte* const to = scaled_ + (scaled_count_ * width);
    if (from != to) widen(call_->type, Op::sum, 1, from, to, count);
    combine(call_->type, Op::prod, to, factors.data(), count);
    scaled_count_ += count;
  }
  return true;
}

bool Premultiplier::round_some() {
  const std::size_t count = std::min(elements_per_step, call_->out.count - rounded_count_);
  if (count == 0 || sum_.type == call_->type) return false;
  finalize(call_->type, Op::sum, 1, sum_.out.data + (rounded_count_ * size_of(sum_.type)),
           call_->out.data + (rounded_count_ * size_of(call_->type)), count);
  rounded_count_ += count;
  return true;
}

}  // namespace tutti::host
