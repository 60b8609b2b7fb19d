#include "nccl/driver/fold_kernels.hpp"

#include <string_view>

#include "core/util/text.hpp"

namespace tutti::nccl {
namespace {

/// Reads the FoldArguments, and points %from and %to at the thread's column.
constexpr const char* fold_prologue = R"ptx((.param .align 8 .b8 arguments[56]) {
  .reg .pred %p, %q, %next_wins, %best_wins;
  .reg .b32 %index, %columns, %rows, %column_bytes, %element_bytes, %op, %a, %b;
  .reg .b64 %from, %to, %pitch, %best, %x, %y;

  ld.param.u64 %from, [arguments];
  ld.param.u64 %to, [arguments + 8];
  ld.param.u32 %columns, [arguments + 32];
  ld.param.u32 %rows, [arguments + 36];
  ld.param.u32 %column_bytes, [arguments + 40];
  ld.param.u32 %element_bytes, [arguments + 44];
  ld.param.u32 %op, [arguments + 48];

  mov.u32 %a, %ctaid.x;
  mov.u32 %b, %ntid.x;
  mov.u32 %index, %tid.x;
  mad.lo.u32 %index, %a, %b, %index;
  setp.ge.u32 %p, %index, %columns;
  @%p ret;
  mul.wide.u32 %pitch, %columns, %column_bytes;
  mad.wide.u32 %from, %index, %column_bytes, %from;
  mad.wide.u32 %to, %index, %column_bytes, %to;
)ptx";

/// Moves %from to the next row, or after the last goes to `done`.
constexpr const char* next_row = R"ptx(
again:
  sub.u32 %rows, %rows, 1;
  setp.eq.u32 %p, %rows, 0;
  @%p bra done;
  add.u64 %from, %from, %pitch;
)ptx";

constexpr const char* fill = R"ptx(
  rem.u32 %a, %index, %element_bytes;
  setp.lt.u32 %p, %a, 8;
  ld.param.u64 %x, [arguments + 24];
  @%p ld.param.u64 %x, [arguments + 16];
  and.b32 %a, %a, 7;
  shl.b32 %a, %a, 3;
  shr.u64 %x, %x, %a;
  st.u8 [%to], %x;
)ptx";

std::string fold_bits() {
  return core::format(R"ptx(
  ld.u8 %a, [%from];
  {}
  ld.u8 %b, [%from];
  setp.eq.u32 %p, %op, {};
  @%p and.b32 %a, %a, %b;
  setp.eq.u32 %p, %op, {};
  @%p or.b32 %a, %a, %b;
  setp.eq.u32 %p, %op, {};
  @%p xor.b32 %a, %a, %b;
  bra again;
done:
  st.u8 [%to], %a;
)ptx",
                      next_row, static_cast<int>(Op::bit_and), static_cast<int>(Op::bit_or),
                      static_cast<int>(Op::bit_xor));
}

// For an Indexed value of `type`. A NaN, which alone differs from itself, beats any number.
std::string choose(std::string_view type) {
  return core::format(R"ptx(
  .reg .{0} %old, %new;
  mov.u64 %best, %from;
  {1}
  ld.{0} %old, [%best];
  ld.{0} %new, [%from];
  setp.lt.{0} %next_wins, %new, %old;
  setp.lt.{0} %best_wins, %old, %new;
  setp.eq.u32 %p, %op, {2};
  @%p setp.gt.{0} %next_wins, %new, %old;
  @%p setp.gt.{0} %best_wins, %old, %new;
  setp.eq.{0} %p, %old, %old;
  setp.eq.{0} %q, %new, %new;
  @!%q mov.pred %next_wins, %p;
  @!%p mov.pred %best_wins, %q;
  ld.s64 %x, [%best + 8];
  ld.s64 %y, [%from + 8];
  setp.lt.and.s64 %p, %y, %x, !%best_wins;
  or.pred %p, %p, %next_wins;
  @%p mov.u64 %best, %from;
  bra again;
done:
  ld.u64 %x, [%best];
  ld.u64 %y, [%best + 8];
  st.u64 [%to], %x;
  st.u64 [%to + 8], %y;
)ptx",
                      type, next_row, static_cast<int>(Op::max));
}

// For complex numbers with parts of `type`. Naming the rounding keeps the steps from being fused.
std::string product(std::string_view type, int part_bytes) {
  return core::format(R"ptx(
  .reg .{0} %real, %imaginary, %c, %d, %ac, %bd, %ad, %bc;
  ld.{0} %real, [%from];
  ld.{0} %imaginary, [%from + {2}];
  {1}
  ld.{0} %c, [%from];
  ld.{0} %d, [%from + {2}];
  mul.rn.{0} %ac, %real, %c;
  mul.rn.{0} %bd, %imaginary, %d;
  mul.rn.{0} %ad, %real, %d;
  mul.rn.{0} %bc, %imaginary, %c;
  sub.rn.{0} %real, %ac, %bd;
  add.rn.{0} %imaginary, %ad, %bc;
  bra again;
done:
  st.{0} [%to], %real;
  st.{0} [%to + {2}], %imaginary;
)ptx",
                      type, next_row, part_bytes);
}

}  // namespace

std::size_t kernel_of(const Fold& fold) {
  if (fold.rows == 0) return 0;
  if (fold.op >= Op::bit_and) return 1;
  if (core::is_complex(fold.type)) return fold.type == DataType::complex64 ? 6 : 7;
  return 2 + static_cast<std::size_t>(fold.type) -
         static_cast<std::size_t>(DataType::indexed_int32);
}

FoldArguments arguments_of(const Fold& fold) {
  static_assert(sizeof(FoldArguments) == 56);
  const auto width = static_cast<std::uint32_t>(size_of(fold.type));
  const bool by_bytes = kernel_of(fold) <= 1;
  return {.from = fold.from,
          .to = fold.to,
          .identity = core::identity_of(fold.type, fold.op),
          .columns = by_bytes ? fold.count * width : fold.count,
          .rows = fold.rows,
          .column_bytes = by_bytes ? 1 : width,
          .element_bytes = width,
          .op = static_cast<std::uint32_t>(fold.op)};
}

std::string fold_kernels() {
  std::string ptx;
  for (std::size_t i = 0; const std::string& body :
                          {std::string(fill), fold_bits(), choose("s32"), choose("s64"),
                           choose("f32"), choose("f64"), product("f32", 4), product("f64", 8)}) {
    ptx += core::format(".visible .entry {}{}{}  ret;\n}}\n", fold_kernel_names.at(i++),
                        fold_prologue, body);
  }
  return ptx;
}

}  // namespace tutti::nccl
