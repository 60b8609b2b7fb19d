#include "support/fake_machine.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/ops/scalar.hpp"
#include "core/util/text.hpp"
#include "host/reduce/reduction.hpp"

namespace test {
namespace {

using tutti::core::is_message;
using tutti::core::Kind;
using tutti::nccl::NcclOp;

constexpr int garbage = 0x5a;

std::size_t bytes_of(const NcclOp& step) { return step.count * size_of(step.type); }
FakeComm& member(const FakeComm& comm, int rank) {
  return *comm.clique->at(static_cast<std::size_t>(rank));
}

std::vector<NcclOp>* running_steps(const FakeComm& comm) {
  return !comm.launches.empty() && comm.launches.front()->running ? &comm.launches.front()->steps
                                                                  : nullptr;
}

/// The first running step that passes `test`, or null.
template <class Test>
NcclOp* find_step(const FakeComm& comm, const Test& test) {
  std::vector<NcclOp>* const steps = running_steps(comm);
  if (steps == nullptr) return nullptr;
  const auto found = std::ranges::find_if(*steps, test);
  return found == steps->end() ? nullptr : &*found;
}

void erase_step(const FakeComm& comm, const NcclOp* step) {
  std::vector<NcclOp>& steps = comm.launches.front()->steps;
  steps.erase(steps.begin() + (step - steps.data()));
}

bool is_collective(const NcclOp& step) { return !is_message(step.kind); }

void add_up(const std::vector<NcclOp>& parts, std::vector<std::byte>& total) {
  const tutti::DataType type = parts.front().type;
  const std::size_t width = size_of(type);
  const auto fold = [&](tutti::Op op, std::vector<std::byte>& into, const std::byte* other) {
    tutti::host::reduce(type, op, std::array<const std::byte*, 2>{into.data(), other}, into.data(),
                        into.size() / width);
  };
  for (const NcclOp& part : parts) {
    std::vector<std::byte> term(total.size());
    if (part.op == tutti::Op::premul_sum) {
      const tutti::core::Scalar factor = tutti::core::to_scalar(type, part.scale);
      for (std::size_t i = 0; i < term.size(); ++i) term[i] = factor.bytes.at(i % width);
      fold(tutti::Op::prod, term, part.in);
    } else {
      std::copy_n(part.in, term.size(), term.data());
    }
    &part == parts.data() ? total.swap(term) : fold(tutti::Op::sum, total, term.data());
  }
}

/// A NaN loses to any number.
void find_extremes(const std::vector<NcclOp>& parts, std::vector<std::byte>& result) {
  const tutti::DataType type = parts.front().type;
  const std::size_t width = size_of(type);
  std::vector<const std::byte*> numbers;
  for (std::size_t at = 0; at < result.size(); at += width) {
    numbers.clear();
    for (const NcclOp& part : parts) {
      if (!is_nan(type, part.in + at)) numbers.push_back(part.in + at);
    }
    if (numbers.empty()) numbers.push_back(parts.front().in + at);
    tutti::host::reduce(type, parts.front().op, numbers, &result[at], 1);
  }
}

void perform(const std::vector<NcclOp>& parts) {
  const NcclOp& first = parts.front();
  const std::size_t bytes = bytes_of(first);
  const bool scatters = first.kind == Kind::reduce_scatter;
  std::vector<std::byte> result(bytes *
                                (scatters || first.kind == Kind::all_gather ? parts.size() : 1));
  std::vector<const std::byte*> inputs(parts.size());
  std::ranges::transform(parts, inputs.begin(), &NcclOp::in);
  if (first.kind == Kind::all_gather) {
    for (std::size_t i = 0; i < parts.size(); ++i)
      std::copy_n(inputs[i], bytes, &result[i * bytes]);
  } else if (first.kind == Kind::broadcast) {
    std::copy_n(inputs[static_cast<std::size_t>(first.peer)], bytes, result.data());
  } else if (first.op == tutti::Op::sum || first.op == tutti::Op::premul_sum) {
    add_up(parts, result);
  } else if (first.op != tutti::Op::prod && first.op != tutti::Op::avg &&
             tutti::core::is_float(first.type)) {
    find_extremes(parts, result);
  } else if (first.op == tutti::Op::avg && !tutti::core::is_float(first.type)) {
    // The sum wraps, and is then divided: as the mean of it and zeros is.
    std::vector<std::byte> sum(result.size());
    add_up(parts, sum);
    std::ranges::fill(inputs, result.data());
    inputs.front() = sum.data();
    tutti::host::reduce(first.type, first.op, inputs, result.data(),
                        result.size() / size_of(first.type));
  } else {
    tutti::host::reduce(first.type, first.op, inputs, result.data(),
                        result.size() / size_of(first.type));
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (first.kind == Kind::reduce && std::cmp_not_equal(i, first.peer)) continue;
    std::copy_n(&result[scatters ? i * bytes : 0], scatters ? bytes : result.size(), parts[i].out);
  }
}

void spoil_peers_windows(const FakeComm& comm, const NcclOp& step) {
  for (std::size_t number = 0; number < comm.windows.size(); ++number) {
    const std::span<std::byte> own = comm.windows[number];
    if (std::less()(step.out, own.data()) || !std::less()(step.out, std::to_address(own.end())))
      continue;
    for (const FakeComm* peer : *comm.clique) {
      if (number < peer->windows.size() && peer->windows[number].size() == own.size())
        std::memset(peer->windows[number].data() + (step.out - own.data()), garbage,
                    bytes_of(step));
    }
  }
}

}  // namespace

void FakeMachine::forget_window(const std::byte* start) {
  for (FakeComm& comm : comms) {
    for (std::span<std::byte>& window : comm.windows) {
      if (window.data() == start) window = {};
    }
  }
}

bool is_nan(tutti::DataType type, const std::byte* element) {
  alignas(double) std::array<std::byte, sizeof(double)> wide{};
  tutti::host::widen(type, tutti::Op::sum, 1, element, wide.data(), 1);
  return type == tutti::DataType::float64
             ? std::isnan(std::bit_cast<double>(wide))
             : std::isnan(std::bit_cast<std::array<float, 2>>(wide)[0]);
}

std::byte* FakeMachine::allocate(std::size_t bytes, int device) {
  Allocation allocation{std::vector<std::byte>(std::max<std::size_t>(bytes, 1)), device};
  std::byte* const start = allocation.bytes.data();
  memory[start] = std::move(allocation);
  return start;
}

void FakeMachine::enqueue(FakeComm& comm, std::span<const NcclOp> steps, FakeStream& stream) {
  if (stream.capture) {
    ++comm.graphs;
    stream.capture->on_death.emplace_back([&comm] { --comm.graphs; });
    stream.capture->nodes.emplace_back([&comm, copy = std::vector(steps.begin(), steps.end())](
                                           FakeStream& target) { enqueue(comm, copy, target); });
    return;
  }
  const auto launch = std::make_shared<FakeLaunch>(FakeLaunch{{steps.begin(), steps.end()}});
  comm.launches.push_back(launch);
  stream.items.emplace_back([launch] {
    launch->running = true;
    return launch->steps.empty();
  });
}

tutti::nccl::Executable FakeMachine::end_capture(FakeStream& stream) {
  auto* const executable = reinterpret_cast<tutti::nccl::Executable>(stream.capture.get());
  executables[executable] = std::move(stream.capture);
  return executable;
}

void FakeMachine::launch(tutti::nccl::Executable executable, FakeStream& stream) {
  const auto found = executables.find(executable);
  if (found == executables.end()) {
    violations.emplace_back("a graph was launched after it was destroyed");
    return;
  }
  for (const auto& node : found->second->nodes) node(stream);
  stream.add([running = found->second] { return running != nullptr; });
}

std::function<bool()> FakeMachine::open_paths(FakeComm& comm, std::span<const NcclOp> steps) {
  std::vector<std::pair<int, std::string>> needs;
  for (const NcclOp& step : steps) {
    const bool sending = step.kind == Kind::send;
    std::string path = tutti::core::format("{} of {}", static_cast<int>(step.kind), step.count);
    if (is_message(step.kind)) {
      path = tutti::core::format("{}{}", sending ? "to " : "from ", step.peer);
      needs.emplace_back(step.peer,
                         tutti::core::format("{}{}", sending ? "from " : "to ", comm.rank));
    }
    for (int rank = 0; is_collective(step) && std::cmp_less(rank, comm.clique->size()); ++rank) {
      needs.emplace_back(rank, path);
    }
    if (std::ranges::count(comm.paths, path) == 0) comm.paths.push_back(path);
  }
  return [&comm, needs] {
    return std::ranges::all_of(needs, [&](const auto& need) {
      return std::ranges::count(member(comm, need.first).paths, need.second) != 0;
    });
  };
}

bool FakeMachine::run_collective(FakeComm& comm, std::size_t index) {
  NcclOp& own = running_steps(comm)->at(index);
  if (&own != find_step(comm, is_collective)) return false;
  std::vector<NcclOp> parts;
  for (const FakeComm* peer : *comm.clique) {
    const NcclOp* const part = find_step(*peer, is_collective);
    if (part == nullptr) return false;
    if (part->kind != own.kind || part->count != own.count || part->type != own.type) return false;
    // It hangs unless all have registered their outputs, or none.
    if (own.kind != Kind::reduce && is_registered(*peer, part->out) != is_registered(comm, own.out))
      return false;
    parts.push_back(*part);
  }
  perform(parts);
  for (const FakeComm* peer : *comm.clique) erase_step(*peer, find_step(*peer, is_collective));
  return true;
}

bool FakeMachine::is_registered(const FakeComm& comm, const std::byte* address) const {
  return std::ranges::any_of(comm.registered, [&](const std::byte* start) {
    return !std::less()(address, start) &&
           std::less()(address, start + memory.at(start).bytes.size());
  });
}

bool FakeMachine::run_message(FakeComm& comm, std::size_t index) {
  const NcclOp send = running_steps(comm)->at(index);
  const FakeComm& peer = member(comm, send.peer);
  const auto is_its_send = [&](const NcclOp& step) {
    return step.kind == Kind::send && step.peer == send.peer;
  };
  const auto is_its_recv = [&](const NcclOp& step) {
    return step.kind == Kind::recv && step.peer == comm.rank;
  };
  const NcclOp* const recv = find_step(peer, is_its_recv);
  if (recv == nullptr || &running_steps(comm)->at(index) != find_step(comm, is_its_send))
    return false;
  if (is_registered(comm, send.in) != is_registered(peer, recv->out) && &peer != &comm)
    violations.emplace_back("only one end of a message had registered memory, which hangs");
  std::copy_n(send.in, std::min(bytes_of(send), bytes_of(*recv)), recv->out);
  erase_step(peer, recv);
  erase_step(comm, find_step(comm, is_its_send));
  return true;
}

bool FakeMachine::run_steps(FakeComm& comm) {
  std::vector<NcclOp>* const steps = running_steps(comm);
  if (steps == nullptr) return false;
  if (steps->empty()) {
    comm.launches.pop_front();
    return true;
  }
  for (std::size_t i = 0; i < steps->size(); ++i) {
    const NcclOp& step = (*steps)[i];
    const bool cut = is_collective(step) ? std::ranges::any_of(*comm.clique, &FakeComm::stopped)
                                         : comm.stopped || member(comm, step.peer).stopped;
    if (cut) {
      if (step.out != nullptr) std::memset(step.out, garbage, bytes_of(step));
      if (step.is_symmetric) spoil_peers_windows(comm, step);
      erase_step(comm, &step);
      return true;
    }
    if (is_collective(step) ? run_collective(comm, i)
                            : step.kind == Kind::send && run_message(comm, i))
      return true;
  }
  return false;
}

void FakeMachine::run() {
  for (bool moved = true; moved;) {
    moved = false;
    for (FakeStream& stream : streams) {
      for (; !stream.items.empty() && stream.items.front()(); moved = true)
        stream.items.pop_front();
    }
    for (FakeComm& comm : comms) {
      if (comm.in_progress && comm.in_progress()) {
        comm.in_progress = nullptr;
        moved = true;
      }
      while (run_steps(comm)) moved = true;
    }
  }
  changed_.notify_all();
}

void FakeMachine::wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& ready) {
  run();
  changed_.wait(lock, ready);
}

}  // namespace test
