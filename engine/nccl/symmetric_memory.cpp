#include "nccl/symmetric_memory.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/util/hash.hpp"
#include "nccl/device_backend.hpp"

namespace tutti::nccl {
namespace {

using core::Kind;

/// Whether NCCL has a symmetric kernel for it, and so needs no registration at the launch.
bool has_symmetric_kernel(const NcclOp& nccl_op) {
  if (nccl_op.kind == Kind::all_gather) return true;
  return (nccl_op.kind == Kind::all_reduce || nccl_op.kind == Kind::reduce_scatter) &&
         nccl_op.op == Op::sum && nccl_op.encoding == Encoding::none &&
         core::is_float(nccl_op.type) && nccl_op.type != DataType::float64;
}

}  // namespace

SymmetricMemory::SymmetricMemory(DeviceBackend& backend)
    : backend_(backend), group_(backend.group()) {}

std::vector<std::uint8_t> SymmetricMemory::dropped_windows() const {
  const core::Lock lock(group_.runtime());
  std::vector<std::uint8_t> dropped;
  for (const Window& window : windows_) dropped.push_back(window.owner.expired() ? 1 : 0);
  return dropped;
}

void SymmetricMemory::free_windows(std::span<const std::uint8_t> dropped) {
  std::list<Window> unwanted;
  {
    const core::Lock lock(group_.runtime());
    auto next = windows_.begin();
    for (const std::uint8_t is_dropped : dropped) {
      const auto window = next++;
      if (is_dropped != 0) unwanted.splice(unwanted.end(), windows_, window);
    }
  }
  for (const Window& window : unwanted)
    backend_.lifecycle().communicator().deregister_window(window.registration);
}

Status SymmetricMemory::add_window(std::shared_ptr<std::byte> memory, std::size_t bytes,
                                   std::shared_ptr<core::GroupState> handle,
                                   std::shared_ptr<std::byte>& owner) {
  owner = {std::make_shared<std::pair<decltype(memory), decltype(handle)>>(memory, handle),
           memory.get()};
  if (group_.size() == 1 || !backend_.device()->driver().has_windows()) return {};
  core::Lock lock(group_.runtime());
  Window& window =
      windows_.emplace_back(Window{{memory.get(), bytes}, ++last_number_, memory, owner});
  Status status;
  {
    const core::Unlocked unlocked(lock);
    status = backend_.lifecycle().communicator().register_window(window.range, window.registration);
  }
  // NCCL gives no rank a window if the GPUs cannot share memory.
  if (status.ok() && window.registration == nullptr) windows_.pop_back();
  return status;
}

const SymmetricMemory::Window* SymmetricMemory::find(const std::byte* address) const {
  const auto found = std::ranges::find_if(windows_, [&](const Window& window) {
    return !std::less()(address, window.range.data()) &&
           std::less()(address, std::to_address(window.range.end()));
  });
  return found == windows_.end() ? nullptr : &*found;
}

// A symmetric kernel finds a peer's buffer at the place of its own. An all-gather reads only its
// own input, and a reduce-scatter writes only its own output.
std::uint32_t SymmetricMemory::placement_of(const core::Call& call) const {
  const Window* const in = find(call.in.data);
  const Window* const out = find(call.out.data);
  if (in == nullptr && out == nullptr) return 0;
  const auto place = [](const Window* window, const std::byte* data, bool is_shared) {
    if (window == nullptr) return std::uint64_t{0};
    return is_shared ? core::mix(0, window->number, data - window->range.data()) : 1;
  };
  return static_cast<std::uint32_t>(
             core::mix(0, place(in, call.in.data, call.kind != Kind::all_gather),
                       place(out, call.out.data, call.kind != Kind::reduce_scatter))) |
         1U;
}

[[gnu::noinline]] void SymmetricMemory::mark(core::WorkState& work) const {
  for (core::Call& call : work.calls) {
    if (call.in.count != 0 && (call.kind == Kind::all_reduce || call.kind == Kind::all_gather ||
                               call.kind == Kind::reduce_scatter)) {
      call.placement = placement_of(call);
    }
  }
  for (NcclOp& nccl_op : device_work(work).ops) {
    const bool in = contains(nccl_op.in);
    const bool out = contains(nccl_op.out);
    // NCCL 2.30 looks for a symmetric kernel for this average, and has none.
    if ((in || out) && nccl_op.kind == Kind::all_reduce && nccl_op.op == Op::avg &&
        nccl_op.encoding == Encoding::none) {
      nccl_op.op = Op::premul_sum;
      nccl_op.scale = 1.0 / group_.size();
    }
    // Between machines, NCCL may fall back on the kernels for registered memory.
    nccl_op.is_symmetric = in && out && group_.on_loopback && has_symmetric_kernel(nccl_op);
    if (nccl_op.is_symmetric) nccl_op.is_registered = false;
  }
}

void SymmetricMemory::deregister_all(core::Lock& lock) {
  for (Window& window : windows_) {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
    backend_.lifecycle().communicator().deregister_window(window.registration);
  }
}

void SymmetricMemory::release_all() {
  for (Window& window : windows_) window.memory.reset();
}

bool SymmetricMemory::is_in_use() const {
  return std::ranges::any_of(windows_, [](const Window& each) { return !each.owner.expired(); });
}

std::shared_ptr<const std::optional<Status>> SymmetricMemory::move_to_new_pages() {
  std::vector<std::pair<std::shared_ptr<std::byte>, std::size_t>> held;
  for (const Window& window : windows_) {
    if (auto owner = window.owner.lock()) held.emplace_back(std::move(owner), window.range.size());
  }
  auto outcome = std::make_shared<std::optional<Status>>();
  const std::shared_ptr<Device>& device = backend_.device();
  device->in_background("the move of symmetric memory to new pages", [device, held, outcome] {
    Status status;
    {
      const ContextGuard context_guard = device->bind();
      for (const auto& [owner, bytes] : held) {
        if (status.ok()) status = device->driver().move_to_new_pages({owner.get(), bytes});
      }
    }
    const core::Lock lock(device->runtime());
    *outcome = status;
  });
  return outcome;
}

}  // namespace tutti::nccl
