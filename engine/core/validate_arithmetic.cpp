#include "core/ops/scalar.hpp"
#include "core/validate.hpp"

namespace tutti::core {
namespace {

MaybeError take_function(Call& call, const Elements& elements, const Options& options) {
  const ReduceFunction& function = options.function;
  if (!traits(call.kind).reduces)
    return invalid("`function` is set, but this call does not reduce; leave it out");
  if (call.op != Op::sum || options.scale != 1)
    return invalid("`function` is set, and so is `op` or `scale`; choose one");
  if (elements.memory != Memory::host)
    return invalid("`function` is for host memory only; copy the values there, or use an Op");
  if (function.type() != call.type || function.element_size() != elements.size) {
    return invalid("`function` takes {}, but the buffers hold {}; give them one type",
                   type_name(function.type(), function.element_size()),
                   type_name(call.type, elements.size));
  }
  call.op = function_op;
  call.function = function;
  return {};
}

MaybeError check_op(const Call& call, const Elements& elements) {
  if (call.type == DataType::opaque) {
    return invalid("{} has no meaning for {}; pass its numbers, or set Options::function", call.op,
                   type_name(call.type, elements.size));
  }
  if (elements.are_raw && call.op < Op::bit_and) {
    return invalid(
        "{} has no meaning for std::byte; pass the numbers themselves, or std::uint8_t if the "
        "bytes are numbers",
        call.op);
  }
  if (!is_defined(call.type, call.op)) {
    std::string others;
    for (const Op op : {Op::sum, Op::prod, Op::min, Op::max, Op::avg, Op::premul_sum, Op::bit_and,
                        Op::bit_or, Op::bit_xor}) {
      if (is_defined(call.type, op)) others += core::format("{}{}", others.empty() ? "" : ", ", op);
    }
    return invalid("{} has no meaning for {}; give one of {}", call.op, call.type, others);
  }
  if (is_scan(call.kind) && (call.op == Op::avg || call.op == Op::premul_sum))
    return invalid("a scan does not take {}; use sum, and scale the values yourself", call.op);
  return {};
}

MaybeError take_for_gpu(Call& call, const Options& options) {
  if ((call.type == DataType::float8_e4m3 || call.type == DataType::float8_e5m2) &&
      (call.op == Op::premul_sum || options.wide)) {
    return invalid("{} does not take {} on the GPU; convert the values to a 16-bit type",
                   call.op == Op::premul_sum ? "premul_sum" : "`wide`", call.type);
  }
  call.wide = options.wide && size_of(call.type) == 2 && is_float(call.type);
  return {};
}

}  // namespace

MaybeError take_arithmetic(Call& call, const Elements& elements, const Options& options) {
  const bool reduces = traits(call.kind).reduces;
  if (elements.size == 0) return {};  // The buffer's own check names the type.
  if (options.function) return take_function(call, elements, options);
  if (call.op > Op::bit_xor) return invalid("op is {}; give an Op, such as Op::sum", call.op);
  if (MaybeError fault = reduces ? check_op(call, elements) : MaybeError()) return fault;
  if (call.op != Op::premul_sum && options.scale != 1) {
    return invalid(
        "scale is {}, which only a reduction with Op::premul_sum takes; set `op` to that",
        options.scale);
  }
  if (!is_factor_of(call.type, options.scale)) {
    return invalid(
        "scale is {}, which {} does not hold; give a finite number, and for integers a whole one "
        "in range",
        options.scale, call.type);
  }
  call.scale = options.scale;
  return reduces && elements.memory == Memory::device ? take_for_gpu(call, options) : MaybeError();
}

}  // namespace tutti::core
