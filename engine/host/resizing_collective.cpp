#include "host/resizing_collective.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "core/validate.hpp"

namespace tutti::host {
namespace {

using core::Call;
using core::Kind;

// Both are multiples of every type's size.
constexpr std::size_t block_slot_bytes = 256;
constexpr std::size_t broadcast_slot_bytes = 1024;

/// Whether this rank's output takes the data.
bool receives(const core::WorkState& work) {
  const Call& call = work.calls.front();
  if (call.kind == Kind::broadcast) return call.peer != work.group->rank;
  return call.kind != Kind::gather || call.peer == work.group->rank;
}

}  // namespace

void ResizingCollective::fill_slots(const core::WorkState& work) {
  const Call& call = work.calls.front();
  const std::size_t width = size_of(call.type);
  const int slots = call.kind == Kind::all_to_all_v ? work.group->size() : 1;
  const auto block = [&](int peer) {
    const core::Block own =
        call.kind == Kind::all_to_all_v ? work.block(call.in, peer) : core::Block{0, call.in.count};
    return std::span(call.in.data + (own.offset * width), own.count * width);
  };
  bool needs_more = false;
  for (int peer = 0; peer < slots; ++peer)
    needs_more = needs_more || block(peer).size() > slot_bytes_ - sizeof(SlotHeader);
  outgoing_.assign(static_cast<std::size_t>(slots) * slot_bytes_, {});
  for (int peer = 0; peer < slots; ++peer) {
    std::byte* const slot = &outgoing_[static_cast<std::size_t>(peer) * slot_bytes_];
    const SlotHeader header{block(peer).size(), needs_more ? 1U : 0U};
    std::memcpy(slot, &header, sizeof header);
    if (!needs_more) std::ranges::copy(block(peer), slot + sizeof header);
  }
}

// A gather's slots go to all ranks, since all must know whether a second collective follows.
const Call& ResizingCollective::begin(core::WorkState& work) {
  stage_ = work.calls.front();
  const bool broadcasts = stage_.kind == Kind::broadcast;
  has_sizes_ = false;
  slot_bytes_ = broadcasts ? broadcast_slot_bytes : block_slot_bytes;
  sizes_.resize(broadcasts ? 1 : work.group->members.size());
  fill_slots(work);
  broadcasts ? void(incoming_ = outgoing_) : incoming_.resize(sizes_.size() * slot_bytes_);

  const std::size_t width = size_of(stage_.type);
  if (!broadcasts)
    stage_.kind = stage_.kind == Kind::all_to_all_v ? Kind::all_to_all : Kind::all_gather;
  stage_.in = {(broadcasts ? incoming_ : outgoing_).data(), outgoing_.size() / width,
               slot_bytes_ / width};
  stage_.out = {incoming_.data(), incoming_.size() / width, slot_bytes_ / width};
  return stage_;
}

ResizingCollective::SlotHeader ResizingCollective::header_from(std::size_t sender) const {
  SlotHeader header;
  std::memcpy(static_cast<void*>(&header), &incoming_[sender * slot_bytes_], sizeof header);
  return header;
}

const Call& ResizingCollective::move_data(core::WorkState& work, std::byte* out,
                                          std::size_t total) {
  stage_ = work.calls.front();
  const std::size_t width = size_of(stage_.type);
  if (stage_.kind == Kind::broadcast) {
    if (!receives(work)) out = const_cast<std::byte*>(stage_.in.data);
    stage_.in = {out, total / width, total / width};
    stage_.out = {out, total / width, total / width};
    return stage_;
  }
  if (stage_.kind != Kind::all_to_all_v) {
    stage_.kind = stage_.kind == Kind::gather ? Kind::gather_v : Kind::all_gather_v;
    stage_.in.each = stage_.in.count;
  }
  if (!receives(work)) return stage_;
  stage_.out = {out, total / width, total / width, work.blocks.size()};
  for (std::size_t offset = 0; const std::size_t bytes : sizes_) {
    work.blocks.push_back({offset / width, bytes / width});
    offset += bytes;
  }
  return stage_;
}

const Call* ResizingCollective::next(core::WorkState& work, core::MaybeError& fault) {
  const core::ResizableOutput& output = *work.resizable;
  if (!std::exchange(has_sizes_, true)) {
    std::size_t total = 0;
    bool needs_more = false;
    for (std::size_t sender = 0; sender < sizes_.size(); ++sender) {
      const SlotHeader header = header_from(sender);
      sizes_[sender] = header.bytes;
      total += std::min(header.bytes, SIZE_MAX - total);
      needs_more = needs_more || header.needs_more != 0;
    }
    if (receives(work)) fault = core::check_arrival(work, total);
    if (fault) return nullptr;
    std::byte* out = receives(work) ? output.resize(total) : nullptr;
    if (needs_more) return &move_data(work, out, total);
    for (std::size_t sender = 0; sender < sizes_.size() && receives(work); ++sender) {
      out = std::copy_n(&incoming_[(sender * slot_bytes_) + sizeof(SlotHeader)],
                        std::min(sizes_[sender], slot_bytes_ - sizeof(SlotHeader)), out);
    }
  }
  output.report(sizes_);
  return nullptr;
}

}  // namespace tutti::host
