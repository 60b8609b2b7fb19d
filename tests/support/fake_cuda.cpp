// The seam's contexts, streams, events, memory and kernels.

#include <algorithm>
#include <array>
#include <cstring>

#include "core/util/text.hpp"
#include "host/reduce/reduction.hpp"
#include "support/fake_driver.hpp"

namespace test {
namespace {

using tutti::nccl::Context;
using tutti::nccl::Conversion;
using tutti::nccl::Encoding;
using Status = FakeDriver::Status;
using Outcome = Status::Outcome;

/// A context is the address of its device's element.
std::array<char, FakeDriver::devices> contexts;
thread_local char* current = nullptr;
thread_local bool relaxed = false;

FakeEvent& event_of(tutti::nccl::Event event) { return *reinterpret_cast<FakeEvent*>(event); }

template <class T>
T load(const std::byte* place) {
  T value;
  std::memcpy(static_cast<void*>(&value), place, sizeof value);
  return value;
}

template <class T>
void convert_float(const Conversion& c, const std::byte* from, std::byte* to) {
  const float wide = c.encodes ? static_cast<float>(load<T>(from)) * c.scale : load<float>(from);
  const T narrow(wide);
  c.encodes ? std::memcpy(to, &wide, sizeof wide) : std::memcpy(to, &narrow, sizeof narrow);
}

void convert_one(const Conversion& c, const std::byte* from, std::byte* to) {
  if (c.encoding == Encoding::widened) {
    return c.type == tutti::DataType::float16 ? convert_float<tutti::Float16>(c, from, to)
                                              : convert_float<tutti::BFloat16>(c, from, to);
  }
  __extension__ using Sum = __int128;
  const std::size_t width = std::min(size_of(c.type), sizeof(std::uint64_t));
  const std::size_t encoded_width = encoded(c.encoding, c.type).bytes();
  const std::uint64_t top = std::uint64_t{1} << ((8 * width) - 1);
  std::array<std::uint64_t, 2> words{};
  std::memcpy(words.data(), from, c.encodes ? width : encoded_width);
  std::uint64_t& bits = words[0];
  if (c.encoding == Encoding::ordered && !c.encodes) {
    bits = bits >= top ? bits - top : top + (top - 1 - bits);
  } else if (c.encoding == Encoding::ordered) {
    bits = bits >= top ? top - 1 - (bits - top) : top + bits;
    if (is_nan(c.type, from)) bits = c.op == tutti::Op::max ? top + (top - 1) : 0;
  } else if (c.encodes) {
    const bool is_signed = static_cast<int>(c.type) % 2 == 0;
    const Sum value = Sum{bits} - (is_signed && bits >= top ? 2 * Sum{top} : 0);
    bits = width == 8 ? static_cast<std::uint32_t>(value) : static_cast<std::uint64_t>(value);
    words[1] = static_cast<std::uint64_t>((value - bits) / (Sum{1} << 32U));
  } else {
    const Sum low = width == 1 ? load<std::int32_t>(from) : load<std::int64_t>(from);
    const Sum sum = low + (static_cast<std::int64_t>(words[1]) * (Sum{1} << 32U));
    bits = static_cast<std::uint64_t>(sum / c.divisor);
  }
  std::memcpy(to, words.data(), c.encodes ? encoded_width : width);
}

void convert_now(const Conversion& c) {
  const std::size_t width = size_of(c.type);
  const std::size_t encoded_width = encoded(c.encoding, c.type).bytes();
  for (std::size_t i = 0; i < c.count; ++i) {
    const std::size_t place = (i / c.columns * c.pitch) + (i % c.columns);
    convert_one(c, c.from + (place * (c.encodes ? width : encoded_width)),
                c.to + (i * (c.encodes ? encoded_width : width)));
  }
}

}  // namespace

FakeDriver::Call::Call(FakeDriver& driver, const char* name, bool needs_context)
    : machine_(*driver.machine_), lock_(machine_.mutex) {
  inside = true;
  const std::string_view key = name;
  const auto counter = driver.calls_.find(key);
  ++(counter == driver.calls_.end() ? driver.calls_[name] : counter->second);
  if (needs_context) {
    if (current == nullptr) current = contexts.data();  // As the CUDA runtime does.
    const auto device = current - contexts.data();
    if (device != driver.device_ || !relaxed) {
      driver.require(device == driver.device_,
                     tutti::core::format("{} ran on GPU {}", name, device));
      driver.require(relaxed,
                     tutti::core::format("{} could break another thread's graph capture", name));
    }
  }
  if (driver.hanging_.contains(key)) wait([&] { return !driver.hanging_.contains(key); });
  if (const auto fault = driver.failing_.find(key); fault != driver.failing_.end())
    status = {fault->second, name, 1};
}

FakeStream& FakeDriver::stream_of(Handle stream) const {
  return stream == nullptr ? *default_stream_ : *reinterpret_cast<FakeStream*>(stream);
}

Status FakeDriver::retain_context(int ordinal, Context& context) {
  const Call call(*this, "retain_context", false);
  if (call.status.bad()) return call.status;
  require(ordinal == device_, tutti::core::format("a context was created on GPU {}", ordinal));
  context = reinterpret_cast<Context>(&contexts.at(static_cast<std::size_t>(ordinal)));
  ++resources_;
  return {};
}

void FakeDriver::release_context(int /*ordinal*/) {
  const Call call(*this, "release_context", false);
  --resources_;
}

Context FakeDriver::current_context() { return reinterpret_cast<Context>(current); }
void FakeDriver::set_context(Context context) { current = reinterpret_cast<char*>(context); }
int FakeDriver::relax_capture() { return std::exchange(relaxed, true) ? 1 : 0; }
void FakeDriver::restore_capture(int mode) { relaxed = mode != 0; }

Status FakeDriver::create_stream(Handle& stream, int priority) {
  const Call call(*this, "create_stream");
  if (call.status.bad()) return call.status;
  stream = reinterpret_cast<Handle>(&machine_->make_stream(process_));
  settings_.push_back(tutti::core::format("priority {}", priority));
  ++resources_;
  return {};
}

void FakeDriver::destroy_stream(Handle /*stream*/) {
  const Call call(*this, "destroy_stream");
  --resources_;
}

Status FakeDriver::query_capture(Handle stream, tutti::nccl::CaptureState& state) {
  const Call call(*this, "query_capture");
  if (const auto& graph = stream_of(stream).capture)
    state = {tutti::nccl::CaptureState::Phase::active, graph->id};
  return call.status;
}

Status FakeDriver::create_event(Event& event) {
  const Call call(*this, "create_event");
  if (call.status.bad()) return call.status;
  event = reinterpret_cast<Event>(&machine_->events.emplace_back());
  ++resources_;
  return {};
}

void FakeDriver::destroy_event(Event /*event*/) {
  const Call call(*this, "destroy_event");
  --resources_;
}

Status FakeDriver::record_event(Event event, Handle stream) {
  const Call call(*this, "record_event");
  if (call.status.bad()) return call.status;
  require(!stream_of(stream).capture,
          "an event was recorded in a capture, where it cannot be queried");
  FakeEvent* const own = &event_of(event);
  stream_of(stream).add([own, number = ++own->recorded] {
    own->reached = std::max(own->reached, number);
    return true;
  });
  return {};
}

Status FakeDriver::wait_event(Handle stream, Event event) {
  const Call call(*this, "wait_event");
  if (call.status.bad()) return call.status;
  require(!stream_of(stream).capture, "a capture was made to wait for an event from outside it");
  const FakeEvent* const own = &event_of(event);
  stream_of(stream).items.emplace_back(
      [own, number = own->recorded] { return own->reached >= number; });
  return {};
}

Status FakeDriver::query_event(Event event) {
  const Call call(*this, "query_event");
  if (call.status.bad()) return call.status;
  return {event_of(event).reached == event_of(event).recorded ? Outcome::ok : Outcome::pending};
}

Status FakeDriver::inspect(const void* pointer, tutti::nccl::Allocation& allocation) {
  const Call call(*this, "inspect");
  const auto* const address = static_cast<const std::byte*>(pointer);
  auto found = machine_->memory.upper_bound(address);
  if (found == machine_->memory.begin()) return call.status;
  --found;
  const std::byte* const end = found->first + found->second.bytes.size();
  if (std::less()(address, end)) {
    allocation = {tutti::nccl::Allocation::Place::device, found->second.device,
                  reinterpret_cast<std::uintptr_t>(end)};
  }
  return call.status;
}

Status FakeDriver::allocate_counted(const Call& call, std::size_t bytes, std::byte*& pointer) {
  constexpr std::size_t capacity = std::size_t{1} << 32U;
  if (bytes > capacity) return {Outcome::failed, "allocate", 2};
  if (call.status.bad()) return call.status;
  pointer = machine_->allocate(bytes, device_);
  ++resources_;
  return {};
}

Status FakeDriver::allocate(std::size_t bytes, std::byte*& pointer) {
  return allocate_counted(Call(*this, "allocate"), bytes, pointer);
}

void FakeDriver::free(std::byte* pointer) {
  const Call call(*this, "free");
  machine_->memory.erase(pointer);
  --resources_;
}

Status FakeDriver::allocate_async(std::size_t bytes, Handle /*stream*/, std::byte*& pointer) {
  return allocate_counted(Call(*this, "allocate_async"), bytes, pointer);
}

void FakeDriver::free_async(std::byte* pointer, Handle stream) {
  const Call call(*this, "free_async");
  const auto erase = [&memory = machine_->memory, pointer] { return memory.erase(pointer) == 1; };
  FakeStream& own = stream_of(stream);
  own.capture ? void(own.capture->on_death.emplace_back(erase)) : own.add(erase);
  own.capture ? ++graph_memory_ : --resources_;
}

Status FakeDriver::copy_async(std::byte* to, const std::byte* from, std::size_t bytes,
                              Handle stream) {
  const Call call(*this, "copy_async");
  if (call.status.ok())
    stream_of(stream).add([=] { return std::memcpy(to, from, bytes) != nullptr; });
  return call.status;
}

Status FakeDriver::upload(std::byte* to, std::span<const std::byte> from, Handle stream) {
  const Call call(*this, "upload");
  if (call.status.bad()) return call.status;
  stream_of(stream).add([to, staged = std::vector(from.begin(), from.end())] {
    std::ranges::copy(staged, to);
    return true;
  });
  return {};
}

Status FakeDriver::download(std::span<std::byte> to, const std::byte* from, Handle stream) {
  Call call(*this, "download");
  call.wait([&] { return stream_of(stream).items.empty(); });
  std::copy_n(from, to.size(), to.data());
  return call.status;
}

Status FakeDriver::move_to_new_pages(std::span<std::byte> memory) {
  const Call call(*this, "move_to_new_pages");
  if (call.status.ok()) machine_->forget_window(memory.data());
  return call.status;
}

Status FakeDriver::allocate_shareable(std::size_t bytes, std::byte*& pointer) {
  return allocate_counted(Call(*this, "allocate_shareable"), bytes, pointer);
}

void FakeDriver::free_shareable(std::byte* pointer) {
  const Call call(*this, "free_shareable");
  for (const FakeComm& comm : machine_->comms) {
    require(comm.freed || !comm.registered.contains(pointer), "registered memory was freed");
  }
  machine_->forget_window(pointer);
  machine_->memory.erase(pointer);
  --resources_;
}

Status FakeDriver::load_kernels(tutti::nccl::Kernels& kernels) {
  const Call call(*this, "load_kernels");
  if (call.status.bad()) return call.status;
  kernels = reinterpret_cast<tutti::nccl::Kernels>(this);
  ++resources_;
  return {};
}

void FakeDriver::unload_kernels(tutti::nccl::Kernels /*kernels*/) {
  const Call call(*this, "unload_kernels");
  --resources_;
}

Status FakeDriver::convert(tutti::nccl::Kernels /*kernels*/,
                           const tutti::nccl::Conversion& conversion, Handle stream) {
  const Call call(*this, "convert");
  if (call.status.bad()) return call.status;
  stream_of(stream).add([conversion] {
    convert_now(conversion);
    return true;
  });
  return {};
}

Status FakeDriver::fold(tutti::nccl::Kernels /*kernels*/, const tutti::nccl::Fold& fold,
                        Handle stream) {
  const Call call(*this, "fold");
  if (call.status.bad()) return call.status;
  stream_of(stream).add([fold] {
    const std::size_t width = size_of(fold.type);
    std::vector<const std::byte*> rows(fold.rows);
    for (std::size_t row = 0; row < rows.size(); ++row)
      rows[row] = fold.from + (row * fold.count * width);
    if (!rows.empty()) tutti::host::reduce(fold.type, fold.op, rows, fold.to, fold.count);
    const tutti::core::Scalar identity = tutti::core::identity_of(fold.type, fold.op);
    for (std::size_t i = 0; rows.empty() && i < fold.count; ++i)
      std::memcpy(fold.to + (i * width), identity.bytes.data(), width);
    return true;
  });
  return {};
}

}  // namespace test
