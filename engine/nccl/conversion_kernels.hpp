#pragma once

// The library's only kernels. They are PTX, which the driver compiles for its GPU, so that building
// tutti takes no CUDA compiler. Each thread converts one value; Conversion explains the parameters.
// A bfloat16 is the top half of a float, so it needs no instruction that older GPUs lack.

namespace tutti::nccl {

inline constexpr const char* conversion_kernels = R"ptx(
.version 6.3
.target sm_50
.address_size 64

.visible .entry widen(.param .u64 p_from, .param .u64 p_to, .param .u32 p_count, .param .u32 p_bf16,
                      .param .u32 p_columns, .param .u64 p_pitch, .param .f32 p_scale) {
  .reg .pred %past, %is_bf16;
  .reg .b16 %narrow;
  .reg .b32 %block, %threads, %index, %count, %bf16, %columns, %row, %column, %bits;
  .reg .b64 %from, %to, %pitch, %place, %within;
  .reg .f32 %value, %scale;

  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %index, %tid.x;
  mad.lo.u32 %index, %block, %threads, %index;
  ld.param.u32 %count, [p_count];
  setp.ge.u32 %past, %index, %count;
  @%past ret;

  ld.param.u32 %columns, [p_columns];
  ld.param.u64 %pitch, [p_pitch];
  div.u32 %row, %index, %columns;
  rem.u32 %column, %index, %columns;
  cvt.u64.u32 %place, %row;
  cvt.u64.u32 %within, %column;
  mad.lo.u64 %place, %place, %pitch, %within;
  ld.param.u64 %from, [p_from];
  mad.lo.u64 %from, %place, 2, %from;
  ld.b16 %narrow, [%from];

  ld.param.u32 %bf16, [p_bf16];
  setp.ne.u32 %is_bf16, %bf16, 0;
  cvt.f32.f16 %value, %narrow;
  cvt.u32.u16 %bits, %narrow;
  shl.b32 %bits, %bits, 16;
  @%is_bf16 mov.b32 %value, %bits;

  ld.param.f32 %scale, [p_scale];
  mul.rn.f32 %value, %value, %scale;
  ld.param.u64 %to, [p_to];
  mad.wide.u32 %to, %index, 4, %to;
  st.f32 [%to], %value;
  ret;
}

.visible .entry narrow(.param .u64 p_from, .param .u64 p_to, .param .u32 p_count,
                       .param .u32 p_bf16) {
  .reg .pred %past, %is_bf16, %is_nan;
  .reg .b16 %narrow;
  .reg .b32 %block, %threads, %index, %count, %bf16, %bits, %odd;
  .reg .b64 %from, %to;
  .reg .f32 %value;

  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %index, %tid.x;
  mad.lo.u32 %index, %block, %threads, %index;
  ld.param.u32 %count, [p_count];
  setp.ge.u32 %past, %index, %count;
  @%past ret;

  ld.param.u64 %from, [p_from];
  mad.wide.u32 %from, %index, 4, %from;
  ld.f32 %value, [%from];

  // To nearest, and a tie to even.
  mov.b32 %bits, %value;
  bfe.u32 %odd, %bits, 16, 1;
  add.u32 %bits, %bits, %odd;
  add.u32 %bits, %bits, 0x7fff;
  shr.u32 %bits, %bits, 16;
  setp.nan.f32 %is_nan, %value, %value;
  @%is_nan mov.u32 %bits, 0x7fff;

  ld.param.u32 %bf16, [p_bf16];
  setp.ne.u32 %is_bf16, %bf16, 0;
  cvt.rn.f16.f32 %narrow, %value;
  @%is_bf16 cvt.u16.u32 %narrow, %bits;

  ld.param.u64 %to, [p_to];
  mad.wide.u32 %to, %index, 2, %to;
  st.b16 [%to], %narrow;
  ret;
}
)ptx";

}  // namespace tutti::nccl
