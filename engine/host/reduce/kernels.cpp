#include "host/reduce/kernels.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tutti::host {
namespace {

__extension__ using Int128 = __int128;

/// Wide enough for the sum of a million integers. Those of 16 and 32 bits use double, whose
/// truncated quotient is exact and whose division is vectorised.
template <class T>
using IntegerSum = std::conditional_t<sizeof(T) == 1, std::int32_t,
                                      std::conditional_t<sizeof(T) <= 4, double, Int128>>;

/// Replaces any NaN with one fixed NaN, since an operation's NaN bits depend on the processor and
/// on the order of the operands.
template <class T>
[[gnu::always_inline]] inline T canonical_nan(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  // NOLINTNEXTLINE(misc-redundant-expression): false of a NaN
  return value == value ? value : std::bit_cast<T>(std::numeric_limits<Bits>::max());
}

template <Op Operation, class T>
[[gnu::always_inline]] inline T apply(T a, T b) {
  if constexpr (Operation == Op::min || Operation == Op::max) {
    const bool takes_b = Operation == Op::min ? b < a : a < b;
    const T better = takes_b ? b : a;
    // NOLINTNEXTLINE(misc-redundant-expression): false of a NaN
    if constexpr (std::is_floating_point_v<T>) return canonical_nan(b == b ? better : b);
    return better;
  } else if constexpr (Operation == Op::bit_and) {
    return a & b;
  } else if constexpr (Operation == Op::bit_or) {
    return a | b;
  } else if constexpr (Operation == Op::bit_xor) {
    return a ^ b;
  } else if constexpr (std::is_same_v<T, Int128>) {
    return a + b;
  } else if constexpr (std::is_integral_v<T>) {
    using Bits = std::common_type_t<std::make_unsigned_t<T>, unsigned>;
    const auto x = static_cast<Bits>(static_cast<std::make_unsigned_t<T>>(a));
    const auto y = static_cast<Bits>(static_cast<std::make_unsigned_t<T>>(b));
    return static_cast<T>(Operation == Op::prod ? x * y : x + y);
  } else {
    return canonical_nan(Operation == Op::prod ? a * b : a + b);
  }
}

template <Op Operation, class T>
[[gnu::always_inline]] inline void combine_loop(const std::byte* a, const std::byte* b,
                                                std::byte* out, std::size_t count) {
  const auto* const x = reinterpret_cast<const T*>(a);
  const auto* const y = reinterpret_cast<const T*>(b);
  auto* const result = reinterpret_cast<T*>(out);
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) result[i] = apply<Operation>(x[i], y[i]);
}

template <class T>
[[gnu::always_inline]] inline bool divide_loop(std::byte* values, std::size_t count,
                                               double divisor) {
  using Real = std::conditional_t<std::is_same_v<T, std::int32_t>, double, T>;
  auto* const x = reinterpret_cast<T*>(values);
  const auto by = static_cast<Real>(divisor);
  unsigned not_finite = 0;
#pragma omp simd reduction(| : not_finite)
  for (std::size_t i = 0; i < count; ++i) {
    x[i] = static_cast<T>(static_cast<Real>(x[i]) / by);
    if constexpr (std::is_floating_point_v<T>)
      not_finite |= std::abs(x[i]) <= std::numeric_limits<T>::max() ? 0U : 1U;
  }
  return not_finite == 0;
}

template <class From, class To>
[[gnu::always_inline]] inline void convert_loop(const std::byte* __restrict from,
                                                std::byte* __restrict to, std::size_t count) {
  const auto* const x = reinterpret_cast<const From*>(from);
  auto* const result = reinterpret_cast<To*>(to);
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number
  for (std::size_t i = 0; i < count; ++i) result[i] = static_cast<To>(x[i]);
}

/// For elements that are `Parts` independent values of `T`: complex sums, and bits.
template <Op Operation, class T, std::size_t Parts>
[[gnu::always_inline]] inline void combine_parts_loop(const std::byte* a, const std::byte* b,
                                                      std::byte* out, std::size_t count) {
  combine_loop<Operation, T>(a, b, out, Parts * count);
}

template <class T>
[[gnu::always_inline]] inline bool divide_complex_loop(std::byte* values, std::size_t count,
                                                       double divisor) {
  return divide_loop<T>(values, 2 * count, divisor);
}

/// All instruction sets share it, since some would fuse its multiplications and round differently.
template <class T>
void multiply_complex(const std::byte* a, const std::byte* b, std::byte* out, std::size_t count) {
  const auto* x = reinterpret_cast<const T*>(a);
  const auto* y = reinterpret_cast<const T*>(b);
  auto* result = reinterpret_cast<T*>(out);
  for (; count != 0; --count, x += 2, y += 2, result += 2) {
    const T real = (x[0] * y[0]) - (x[1] * y[1]);
    const T imaginary = (x[0] * y[1]) + (x[1] * y[0]);
    result[0] = canonical_nan(real);
    result[1] = canonical_nan(imaginary);
  }
}

template <Op Operation, class T>
void choose_indexed(const std::byte* a, const std::byte* b, std::byte* out, std::size_t count) {
  static_assert(sizeof(Indexed<T>) == size_of(data_type_of<Indexed<T>>));
  const auto beats = [](T one, T other) {
    return (Operation == Op::min ? one < other : other < one) ||
           (std::isnan(one) && !std::isnan(other));
  };
  const auto* const x = reinterpret_cast<const Indexed<T>*>(a);
  const auto* const y = reinterpret_cast<const Indexed<T>*>(b);
  auto* const result = reinterpret_cast<Indexed<T>*>(out);
  for (std::size_t i = 0; i < count; ++i) {
    const bool takes_y = beats(y[i].value, x[i].value) ||
                         (!beats(x[i].value, y[i].value) && y[i].index < x[i].index);
    // With its padding, so that all ranks get the same bytes.
    std::memmove(&result[i], takes_y ? &y[i] : &x[i], sizeof(Indexed<T>));
    if constexpr (std::is_floating_point_v<T>) result[i].value = canonical_nan(result[i].value);
  }
}

// Each of these compiles a loop for its instruction set.

struct Portable {
  template <auto Loop, class... Arguments>
  [[gnu::flatten]] static auto run(Arguments... arguments) {
    return Loop(arguments...);
  }
};

#ifdef __x86_64__
struct Avx2 {
  template <auto Loop, class... Arguments>
  [[gnu::flatten, gnu::target("avx2")]] static auto run(Arguments... arguments) {
    return Loop(arguments...);
  }
};

struct Avx512 {
  template <auto Loop, class... Arguments>
  [[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] static auto run(
      Arguments... arguments) {
    return Loop(arguments...);
  }
};

constexpr std::size_t lanes = 8;

[[gnu::target("avx2,f16c")]] void widen_half(const std::byte* from, std::byte* to,
                                             std::size_t count) {
  for (; count >= lanes; count -= lanes, from += 2 * lanes, to += 4 * lanes) {
    _mm256_storeu_ps(reinterpret_cast<float*>(to),
                     _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }
  convert_loop<Float16, float>(from, to, count);
}

[[gnu::target("avx2,f16c")]] void narrow_half(const std::byte* from, std::byte* to,
                                              std::size_t count) {
  for (; count >= lanes; count -= lanes, from += 4 * lanes, to += 2 * lanes) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(_mm256_loadu_ps(reinterpret_cast<const float*>(from)),
                                     _MM_FROUND_TO_NEAREST_INT));
  }
  convert_loop<float, Float16>(from, to, count);
}
#else
using Avx2 = Portable;
using Avx512 = Portable;
#endif

template <class Set, class T, Op Operation>
constexpr Kernels kernels_for() {
  constexpr bool averages = Operation == Op::avg;
  using Wide = std::conditional_t < !std::is_arithmetic_v<T>, float,
        std::conditional_t < averages && std::is_integral_v<T>, IntegerSum<T>, T >>
      ;
  Kernels result{sizeof(Wide),
                 &Set::template run<combine_loop<averages ? Op::sum : Operation, Wide>>};
  if constexpr (averages) result.divide = &Set::template run<divide_loop<Wide>>;
  if constexpr (!std::is_same_v<T, Wide>) {
    result.widen = &Set::template run<convert_loop<T, Wide>>;
    result.narrow = &Set::template run<convert_loop<Wide, T>>;
  }
#ifdef __x86_64__
  if constexpr (std::is_same_v<T, Float16> && !std::is_same_v<Set, Portable>) {
    result.widen = widen_half;
    result.narrow = narrow_half;
  }
#endif
  return result;
}

/// By Op. Those that are not defined for the type are empty.
using Row = std::array<Kernels, static_cast<std::size_t>(Op::bit_xor) + 1>;

template <class Set, Op Operation, std::size_t Width>
constexpr Kernels on_bits{
    // NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes the substituted Op for a cast
    Width, &Set::template run<combine_parts_loop<Operation, std::uint8_t, Width>>};

template <class Set, class T>
constexpr Row real_row() {
  Row row{kernels_for<Set, T, Op::sum>(), kernels_for<Set, T, Op::prod>(),
          kernels_for<Set, T, Op::min>(), kernels_for<Set, T, Op::max>(),
          kernels_for<Set, T, Op::avg>()};
  if constexpr (std::is_integral_v<T>) {
    row[static_cast<std::size_t>(Op::bit_and)] = on_bits<Set, Op::bit_and, sizeof(T)>;
    row[static_cast<std::size_t>(Op::bit_or)] = on_bits<Set, Op::bit_or, sizeof(T)>;
    row[static_cast<std::size_t>(Op::bit_xor)] = on_bits<Set, Op::bit_xor, sizeof(T)>;
  }
  return row;
}

template <class Set>
constexpr Row boolean_row() {
  constexpr Kernels all = on_bits<Set, Op::bit_and, 1>;
  constexpr Kernels any = on_bits<Set, Op::bit_or, 1>;
  return {any, all, all, any, Kernels{}, Kernels{}, all, any, on_bits<Set, Op::bit_xor, 1>};
}

template <class Set, class T>
constexpr Row complex_row() {
  constexpr Kernels sum{2 * sizeof(T), &Set::template run<combine_parts_loop<Op::sum, T, 2>>};
  return {sum, Kernels{sum.width, multiply_complex<T>}, Kernels{}, Kernels{},
          Kernels{sum.width, sum.combine, &Set::template run<divide_complex_loop<T>>}};
}

template <class T>
constexpr Row indexed_row() {
  return {Kernels{}, Kernels{}, Kernels{sizeof(Indexed<T>), choose_indexed<Op::min, T>},
          Kernels{sizeof(Indexed<T>), choose_indexed<Op::max, T>}};
}

template <class Set, class... Reals>
constexpr auto table_of() {
  std::array<Row, static_cast<std::size_t>(DataType::opaque) + 1> table{};
  const auto row = [&](DataType type) -> Row& { return table.at(static_cast<std::size_t>(type)); };
  ((row(data_type_of<Reals>) = real_row<Set, Reals>()), ...);
  row(DataType::boolean) = boolean_row<Set>();
  row(DataType::complex64) = complex_row<Set, float>();
  row(DataType::complex128) = complex_row<Set, double>();
  row(DataType::indexed_int32) = indexed_row<std::int32_t>();
  row(DataType::indexed_int64) = indexed_row<std::int64_t>();
  row(DataType::indexed_float32) = indexed_row<float>();
  row(DataType::indexed_float64) = indexed_row<double>();
  return table;
}

template <class Set>
constexpr auto table = table_of<Set, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t,
                                std::int32_t, std::uint32_t, std::int64_t, std::uint64_t, float,
                                double, Float16, BFloat16, Float8E4M3, Float8E5M2>();

}  // namespace

Isa best_isa() {
#ifdef __x86_64__
  static const Isa best = [] {
    __builtin_cpu_init();
    // Every processor with AVX2 has F16C.
    if (!__builtin_cpu_supports("avx2")) return Isa::portable;
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                   __builtin_cpu_supports("avx512vl")
               ? Isa::avx512
               : Isa::avx2;
  }();
  return best;
#else
  return Isa::portable;
#endif
}

const Kernels& kernels(DataType type, Op op, Isa isa) {
  static constexpr std::array tables{&table<Portable>, &table<Avx2>, &table<Avx512>};
  return (*tables[static_cast<std::size_t>(isa)])[static_cast<std::size_t>(type)]
                                                 [static_cast<std::size_t>(op)];
}

const Kernels& kernels(DataType type, Op op) { return kernels(type, op, best_isa()); }

}  // namespace tutti::host
