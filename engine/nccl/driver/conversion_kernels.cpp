#include "nccl/driver/conversion_kernels.hpp"

#include <algorithm>

#include "core/util/text.hpp"

namespace tutti::nccl {
namespace {

/// Reads the KernelArguments, and the thread's element into %low, and %high if it has 16 bytes.
constexpr const char* prologue = R"ptx((.param .align 8 .b8 arguments[72]) {
  .reg .pred %p, %q;
  .reg .b16 %half;
  .reg .b32 %index, %count, %columns, %from_bytes, %to_bytes, %a, %b;
  .reg .b64 %from, %to, %pitch, %sign, %largest, %nan, %divisor, %low, %high, %x, %y;
  .reg .f32 %scale, %value;

  ld.param.u64 %from, [arguments];
  ld.param.u64 %to, [arguments + 8];
  ld.param.u64 %pitch, [arguments + 16];
  ld.param.u64 %sign, [arguments + 24];
  ld.param.u64 %largest, [arguments + 32];
  ld.param.u64 %nan, [arguments + 40];
  ld.param.u32 %count, [arguments + 48];
  ld.param.u32 %columns, [arguments + 52];
  ld.param.u32 %from_bytes, [arguments + 56];
  ld.param.u32 %to_bytes, [arguments + 60];
  ld.param.u32 %divisor, [arguments + 64];
  ld.param.f32 %scale, [arguments + 68];

  mov.u32 %a, %ctaid.x;
  mov.u32 %b, %ntid.x;
  mov.u32 %index, %tid.x;
  mad.lo.u32 %index, %a, %b, %index;
  setp.ge.u32 %p, %index, %count;
  @%p ret;

  div.u32 %a, %index, %columns;
  rem.u32 %b, %index, %columns;
  cvt.u64.u32 %x, %a;
  cvt.u64.u32 %y, %b;
  mad.lo.u64 %x, %x, %pitch, %y;
  cvt.u64.u32 %y, %from_bytes;
  mad.lo.u64 %from, %x, %y, %from;
  mad.wide.u32 %to, %index, %to_bytes, %to;

  mov.u64 %high, 0;
  setp.eq.u32 %p, %from_bytes, 1;
  @%p ld.u8 %low, [%from];
  setp.eq.u32 %p, %from_bytes, 2;
  @%p ld.u16 %low, [%from];
  setp.eq.u32 %p, %from_bytes, 4;
  @%p ld.u32 %low, [%from];
  setp.ge.u32 %p, %from_bytes, 8;
  @%p ld.u64 %low, [%from];
  setp.eq.u32 %p, %from_bytes, 16;
  @%p ld.u64 %high, [%from + 8];
)ptx";

constexpr const char* epilogue = R"ptx(
  setp.eq.u32 %p, %to_bytes, 1;
  @%p st.u8 [%to], %low;
  setp.eq.u32 %p, %to_bytes, 2;
  @%p st.u16 [%to], %low;
  setp.eq.u32 %p, %to_bytes, 4;
  @%p st.u32 [%to], %low;
  setp.ge.u32 %p, %to_bytes, 8;
  @%p st.u64 [%to], %low;
  setp.eq.u32 %p, %to_bytes, 16;
  @%p st.u64 [%to + 8], %high;
  ret;
}
)ptx";

// A bfloat16 is the top half of a float, so it needs no instruction that older GPUs lack.
constexpr const char* widen = R"ptx(
  cvt.u16.u64 %half, %low;
  cvt.f32.f16 %value, %half;
  cvt.u32.u64 %a, %low;
  shl.b32 %a, %a, 16;
  setp.eq.u64 %p, %largest, 0x7f80;
  @%p mov.b32 %value, %a;
  mul.rn.f32 %value, %value, %scale;
  mov.b32 %a, %value;
  cvt.u64.u32 %low, %a;
)ptx";

// Rounds to nearest, ties to even.
constexpr const char* narrow = R"ptx(
  cvt.u32.u64 %a, %low;
  mov.b32 %value, %a;
  bfe.u32 %b, %a, 16, 1;
  add.u32 %a, %a, %b;
  add.u32 %a, %a, 0x7fff;
  shr.u32 %a, %a, 16;
  setp.nan.f32 %p, %value, %value;
  @%p mov.u32 %a, 0x7fff;
  cvt.rn.f16.f32 %half, %value;
  setp.eq.u64 %p, %largest, 0x7f80;
  @%p cvt.u16.u32 %half, %a;
  cvt.u64.u16 %low, %half;
)ptx";

// Maps a float to an unsigned integer of the same order: it flips the sign bit, and in a negative
// number all other bits too.
constexpr const char* order = R"ptx(
  sub.u64 %x, %sign, 1;
  and.b64 %y, %low, %x;
  setp.gt.u64 %q, %y, %largest;
  setp.ge.u64 %p, %low, %sign;
  xor.b64 %low, %low, %sign;
  @%p xor.b64 %low, %low, %x;
  @%q mov.u64 %low, %nan;
)ptx";

// The lowest and the highest integer both decode to a NaN.
constexpr const char* unorder = R"ptx(
  sub.u64 %x, %sign, 1;
  setp.lt.u64 %p, %low, %sign;
  xor.b64 %low, %low, %sign;
  @%p xor.b64 %low, %low, %x;
)ptx";

constexpr const char* extend = R"ptx(
  xor.b64 %low, %low, %sign;
  sub.u64 %low, %low, %sign;
  setp.eq.u64 %p, %sign, 0;
  shr.s64 %high, %low, 32;
  @%p shr.u64 %high, %low, 32;
  setp.eq.u32 %p, %to_bytes, 16;
  @%p and.b64 %low, %low, 0xffffffff;
)ptx";

// A sum in two halves needs a long division. That rounds down, so it is then corrected toward zero.
constexpr const char* divide = R"ptx(
  setp.eq.u32 %p, %from_bytes, 16;
  @%p bra halves;
  setp.eq.u32 %p, %from_bytes, 4;
  @%p cvt.s64.s32 %low, %low;
  div.s64 %low, %low, %divisor;
  bra done;
halves:
  shr.u64 %x, %low, 32;
  add.s64 %high, %high, %x;
  and.b64 %low, %low, 0xffffffff;
  div.s64 %x, %high, %divisor;
  mul.lo.s64 %y, %x, %divisor;
  sub.s64 %y, %high, %y;
  setp.lt.s64 %p, %y, 0;
  @%p sub.s64 %x, %x, 1;
  @%p add.s64 %y, %y, %divisor;
  shl.b64 %y, %y, 32;
  add.u64 %y, %y, %low;
  shl.b64 %x, %x, 32;
  div.u64 %low, %y, %divisor;
  add.u64 %low, %low, %x;
  rem.u64 %y, %y, %divisor;
  setp.ne.u64 %q, %y, 0;
  setp.lt.and.s64 %p, %high, 0, %q;
  @%p add.u64 %low, %low, 1;
done:
)ptx";

std::uint64_t largest_of(DataType type) {
  switch (type) {
    case DataType::float8_e4m3: return 0x7e;
    case DataType::float8_e5m2: return 0x7c;
    case DataType::float16: return 0x7c00;
    case DataType::bfloat16: return 0x7f80;
    case DataType::float32: return 0x7f800000;
    default: return 0x7ff0000000000000;
  }
}

}  // namespace

std::size_t kernel_of(const Conversion& conversion) {
  return (2 * static_cast<std::size_t>(conversion.encoding)) - (conversion.encodes ? 2 : 1);
}

KernelArguments arguments_of(const Conversion& c) {
  static_assert(sizeof(KernelArguments) == 72);
  // None of NCCL's types is wider.
  const auto width = static_cast<std::uint32_t>(std::min(size_of(c.type), sizeof(std::uint64_t)));
  const auto encoded_width = static_cast<std::uint32_t>(encoded(c.encoding, c.type).bytes());
  const bool is_unsigned = c.type == DataType::uint8 || c.type == DataType::uint16 ||
                           c.type == DataType::uint32 || c.type == DataType::uint64;
  const std::uint64_t sign = is_unsigned ? 0 : std::uint64_t{1} << ((8 * width) - 1);
  return {.from = c.from,
          .to = c.to,
          .pitch = c.pitch,
          .sign = sign,
          .largest = largest_of(c.type),
          .nan = c.op == Op::max ? sign | (sign - 1) : 0,
          .count = c.count,
          .columns = c.columns,
          .from_bytes = c.encodes ? width : encoded_width,
          .to_bytes = c.encodes ? encoded_width : width,
          .divisor = c.divisor,
          .scale = c.scale};
}

std::string conversion_kernels() {
  std::string ptx = ".version 6.3\n.target sm_50\n.address_size 64\n";
  for (std::size_t i = 0; const char* body : {widen, narrow, order, unorder, extend, divide})
    ptx += core::format(".visible .entry {}{}{}{}", kernel_names.at(i++), prologue, body, epilogue);
  return ptx;
}

}  // namespace tutti::nccl
