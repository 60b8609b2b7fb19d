// Element types, buffers, errors and the other values that need no engine.

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string_view>
#include <system_error>
#include <type_traits>

#include "check.hpp"

namespace user {
namespace {

template <class T>
constexpr bool is_element(tutti::DataType type, std::size_t bytes) {
  return tutti::Element<T> && tutti::Element<const T> && tutti::data_type_of<T> == type &&
         tutti::data_type_of<const T> == type && tutti::size_of(type) == bytes;
}

static_assert(is_element<std::int8_t>(tutti::DataType::int8, 1));
static_assert(is_element<std::uint8_t>(tutti::DataType::uint8, 1));
static_assert(is_element<std::byte>(tutti::DataType::uint8, 1));
static_assert(is_element<std::int32_t>(tutti::DataType::int32, 4));
static_assert(is_element<std::uint32_t>(tutti::DataType::uint32, 4));
static_assert(is_element<std::int64_t>(tutti::DataType::int64, 8));
static_assert(is_element<long long>(tutti::DataType::int64, 8));
static_assert(is_element<std::uint64_t>(tutti::DataType::uint64, 8));
static_assert(is_element<unsigned long long>(tutti::DataType::uint64, 8));
static_assert(is_element<float>(tutti::DataType::float32, 4));
static_assert(is_element<double>(tutti::DataType::float64, 8));
static_assert(is_element<tutti::Float16>(tutti::DataType::float16, 2));
static_assert(is_element<tutti::BFloat16>(tutti::DataType::bfloat16, 2));
static_assert(is_element<tutti::Float8E4M3>(tutti::DataType::float8_e4m3, 1));
static_assert(is_element<tutti::Float8E5M2>(tutti::DataType::float8_e5m2, 1));
static_assert(is_element<__half>(tutti::DataType::float16, 2));
static_assert(is_element<__nv_bfloat16>(tutti::DataType::bfloat16, 2));
static_assert(is_element<__nv_fp8_e4m3>(tutti::DataType::float8_e4m3, 1));
static_assert(is_element<__nv_fp8_e5m2>(tutti::DataType::float8_e5m2, 1));
static_assert(tutti::Element<char> && !tutti::Element<Ints>);

static_assert(static_cast<int>(Errc::timed_out) == 1);
static_assert(static_cast<int>(Errc::cancelled) == 2);
static_assert(static_cast<int>(Errc::abandoned) == 3);
static_assert(static_cast<int>(Errc::aborted) == 4);
static_assert(static_cast<int>(Errc::peer_died) == 5);
static_assert(static_cast<int>(Errc::peer_frozen) == 6);
static_assert(static_cast<int>(Errc::peer_left) == 7);
static_assert(static_cast<int>(Errc::mismatch) == 8);
static_assert(static_cast<int>(Errc::closed) == 9);
static_assert(static_cast<int>(Errc::invalid_argument) == 10);
static_assert(static_cast<int>(Errc::device_error) == 11);
static_assert(static_cast<int>(Errc::network_error) == 12);
static_assert(static_cast<int>(Errc::queue_full) == 13);
static_assert(static_cast<int>(Errc::evicted) == 14);
static_assert(static_cast<int>(Errc::no_quorum) == 15);
static_assert(static_cast<int>(Errc::io_error) == 16);

#define TUTTI_TEST_QUOTE(number) #number
#define TUTTI_TEST_DOTTED(a, b, c) \
  TUTTI_TEST_QUOTE(a) "." TUTTI_TEST_QUOTE(b) "." TUTTI_TEST_QUOTE(c)
static_assert(std::string_view(TUTTI_VERSION) ==
              TUTTI_TEST_DOTTED(TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR, TUTTI_VERSION_PATCH));

template <class... Types>
constexpr bool are_copyable = (std::semiregular<Types> && ...);
static_assert(are_copyable<tutti::Group, tutti::Error, tutti::Buffer, tutti::ConstBuffer,
                           tutti::Layout, tutti::Plan, tutti::Capture, tutti::Received,
                           tutti::Recovery, tutti::ShutdownReport, tutti::Metrics, tutti::Timeout,
                           tutti::Stream, tutti::LogSink, tutti::AllGather>);
static_assert(std::movable<tutti::Work> && std::movable<tutti::BasicWork<tutti::Group>> &&
              std::movable<tutti::Batch> && std::movable<tutti::Engine>);

void small_floats() {
  expect(std::bit_cast<std::uint16_t>(tutti::Float16(1.5F)) == 0x3e00);
  expect(std::bit_cast<std::uint16_t>(tutti::BFloat16(1.5F)) == 0x3fc0);
  expect(std::bit_cast<std::uint8_t>(tutti::Float8E4M3(1.5F)) == 0x3c);
  expect(std::bit_cast<std::uint8_t>(tutti::Float8E5M2(1.5F)) == 0x3e);
  expect(static_cast<float>(tutti::Float16{}) == 0);
  expect(static_cast<float>(tutti::BFloat16(-2.0F)) == -2);
  expect(static_cast<float>(tutti::Float8E4M3(1e9F)) == 448);
  expect(static_cast<float>(tutti::Float8E5M2(1e9F)) == 57344);
}

static_assert(std::is_convertible_v<std::array<float, 2>&, tutti::Buffer>);
static_assert(std::is_convertible_v<double (&)[2], tutti::Buffer>);  // NOLINT(*-c-arrays)
static_assert(std::is_convertible_v<std::span<int>, tutti::Buffer>);
static_assert(std::is_convertible_v<const Ints&, tutti::ConstBuffer>);
static_assert(std::is_convertible_v<std::string_view, tutti::ConstBuffer>);
static_assert(!std::is_convertible_v<const Ints&, tutti::Buffer>);
static_assert(!std::is_convertible_v<Ints, tutti::ConstBuffer>);

template <class View>
void views() {
  const auto numbers = std::make_shared<Ints>(4);
  const View none;
  expect(none.data() == nullptr && none.count() == 0 && !none.owner());
  const View whole = *numbers;
  expect(whole.data() == numbers->data() && whole.count() == 4 && !whole.owner());
  expect(whole.type() == tutti::DataType::int32 && whole.memory() == tutti::Memory::host);
  const tutti::ConstBuffer part = whole.owned_by(numbers).part(1, 2);
  const std::shared_ptr<const void>& owner = part.owner();
  expect(part.data() == &numbers->at(1) && part.count() == 2 && owner == numbers);
  expect(static_cast<bool>(thrown_by([&] { static_cast<void>(whole.part(3, 2)); })));
  const View chosen(numbers->data(), 2, tutti::DataType::float64, tutti::Memory::device);
  expect(chosen.type() == tutti::DataType::float64 && chosen.memory() == tutti::Memory::device);
}

void device_views() {
  float number = 0;
  const tutti::Buffer out = tutti::device_span(&number, 1);
  const tutti::ConstBuffer in = tutti::device_span(&std::as_const(number), 1);
  expect(out.data() == &number && out.count() == 1 && out.memory() == tutti::Memory::device);
  expect(in.type() == tutti::DataType::float32 && in.memory() == tutti::Memory::device);
}

void errors() {
  const tutti::Error success;
  expect(!success && !success.code() && success.culprits().empty() && success.buffers_released());
  const tutti::Error plain(Errc::aborted, "mine");
  const std::exception& base = plain;
  expect(plain && plain.buffers_released() && std::string_view(base.what()) == "mine");
  expect(blames(plain, Errc::aborted, {}));
  expect(blames(tutti::Error(Errc::peer_died, "mine", {1, 2}), Errc::peer_died, {1, 2}));
  expect(!tutti::Error(Errc::timed_out, "mine", {}, false).buffers_released());

  const std::error_code code = Errc::aborted;
  expect(code == plain.code() && code == tutti::make_error_code(Errc::aborted));
  expect(code.value() == 4 && code.category() == tutti::error_category());
  expect(!code.message().empty());
}

}  // namespace

void check_values() {
  small_floats();
  views<tutti::Buffer>();
  views<tutti::ConstBuffer>();
  device_views();
  errors();
}

}  // namespace user
