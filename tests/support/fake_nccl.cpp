#include <algorithm>
#include <atomic>

#include "core/util/text.hpp"
#include "nccl/driver/configuration.hpp"
#include "support/fake_driver.hpp"

namespace test {
namespace {

using Status = FakeDriver::Status;
using Outcome = Status::Outcome;

bool complete(const FakeComm& comm) { return std::ranges::count(*comm.clique, nullptr) == 0; }

}  // namespace

FakeComm& FakeDriver::use(Comm comm) const {
  FakeComm& own = *reinterpret_cast<FakeComm*>(comm);
  require(!own.freed, "a communicator was used after it was freed");
  return own;
}

FakeComm& FakeDriver::join_clique(const std::string& key, int rank, std::size_t size,
                                  const tutti::nccl::CommSettings& settings) {
  const auto [least, most] = settings.ctas.value_or(tutti::core::Ctas{});
  settings_.push_back(tutti::core::format("{}: {} to {} CTAs", settings.name, least, most));
  FakeComm& comm = machine_->comms.emplace_back();
  comm.clique = &machine_->cliques[key];
  comm.clique->resize(size);
  comm.clique->at(static_cast<std::size_t>(rank)) = &comm;
  comm.rank = rank;
  comm.orders_launches = configuration(false, settings).launch_order_implicit == 1;
  return comm;
}

Status FakeDriver::make_id(tutti::nccl::UniqueId& id) {
  const Call call(*this, "make_id");
  std::ranges::copy(tutti::core::format("{}", ++machine_->next_id), id.begin());
  return call.status;
}

Status FakeDriver::init(Comm& comm, const tutti::nccl::UniqueId& id, int rank, int size,
                        const tutti::nccl::CommSettings& settings) {
  on_init();
  const Call call(*this, "init");
  if (call.status.bad()) return call.status;
  FakeComm& own =
      join_clique({id.begin(), id.end()}, rank, static_cast<std::size_t>(size), settings);
  own.shares =
      setting("NCCL_COMM_SPLIT_SHARE_RESOURCES").value_or(settings.shares ? "1" : "0") == "1";
  own.in_progress = [&own] { return complete(own); };
  comm = reinterpret_cast<Comm>(&own);
  ++resources_;
  return {Outcome::pending};
}

// As NCCL's does, it reports success at once and hands the child over later.
Status FakeDriver::split(Comm parent, int rank, const tutti::nccl::CommSettings& settings,
                         Comm& child) {
  const Call call(*this, "split");
  if (call.status.bad()) return call.status;
  FakeComm& from = use(parent);
  FakeComm& own = join_clique(tutti::core::format("{}", static_cast<const void*>(from.clique)),
                              rank, from.clique->size(), settings);
  own.blocking = setting("NCCL_COMM_BLOCKING") != "0";
  if (from.shares) from.sharing_child = &own;
  own.has_multicast_group = !from.shares;
  from.in_progress = [this, &own, &child] {
    if (!complete(own)) return false;
    std::atomic_ref(child).store(reinterpret_cast<Comm>(&own));
    ++resources_;
    return true;
  };
  return {};
}

Status FakeDriver::async_error(Comm comm) {
  const Call call(*this, "async_error");
  const FakeComm& own = use(comm);
  if (call.status.bad()) return call.status;
  return {own.in_progress ? Outcome::pending : Outcome::ok};
}

Status FakeDriver::launch(Comm comm, std::span<const tutti::nccl::NcclOp> steps, Handle stream) {
  Call call(*this, "launch");
  FakeComm& own = use(comm);
  require(own.callers == 0 && !own.in_progress, "two launches on one communicator overlapped");
  last_launcher_ = std::this_thread::get_id();
  if (call.status.bad()) return call.status;
  const auto connected = FakeMachine::open_paths(own, steps);
  if (!own.blocking) {
    own.in_progress = [this, &own, connected, stream,
                       copy = std::vector(steps.begin(), steps.end())] {
      if (!connected()) return false;
      FakeMachine::enqueue(own, copy, stream_of(stream));
      return true;
    };
    return {Outcome::pending};
  }
  ++own.callers;
  call.wait([&] { return own.stopped || connected(); });
  --own.callers;
  if (own.stopped) return {Outcome::failed, "launch", 5};
  FakeMachine::enqueue(own, steps, stream_of(stream));
  return {};
}

Status FakeDriver::register_memory(Comm comm, std::span<std::byte> memory,
                                   tutti::nccl::Registration& registration) {
  const Call call(*this, "register_memory");
  FakeComm& own = use(comm);
  require(own.callers == 0, "memory was registered beside a launch");
  if (call.status.bad()) return call.status;
  own.registered.insert(memory.data());
  registration = reinterpret_cast<tutti::nccl::Registration>(memory.data());
  return {};
}

void FakeDriver::deregister_memory(Comm comm, tutti::nccl::Registration registration) {
  Call call(*this, "deregister_memory");
  FakeComm& own = use(comm);
  call.wait([&] { return own.stopped || !peers_are_frozen; });
  require(own.callers == 0 && (own.launches.empty() || own.stopped),
          "memory was deregistered beside a collective");
  require(own.registered.erase(reinterpret_cast<std::byte*>(registration)) == 1,
          "memory was deregistered twice");
}

Status FakeDriver::register_window(Comm comm, std::span<std::byte> memory,
                                   tutti::nccl::Registration& window) {
  Call call(*this, "register_window");
  FakeComm& own = use(comm);
  if (call.status.bad() || windows == Windows::unsupported) return call.status;
  const std::size_t number = own.windows.size();
  std::vector<std::size_t>& space = own.address_spaces.emplace_back();
  for (std::size_t each = 0; each < number; ++each) {
    if (own.registered.contains(own.windows[each].data())) space.push_back(each);
  }
  own.windows.push_back(memory);
  const auto finish = [this, &own, &window, number] {
    const auto has_called = [&](const FakeComm* peer) { return peer->windows.size() > number; };
    if (!std::ranges::all_of(*own.clique, has_called)) return false;
    for (const FakeComm* peer : *own.clique) {
      require(peer->address_spaces[number] == own.address_spaces[number],
              "the ranks had different windows when they added one");
    }
    own.registered.insert(own.windows[number].data());
    window = reinterpret_cast<tutti::nccl::Registration>(own.windows[number].data());
    return true;
  };
  if (!own.blocking) {
    own.in_progress = finish;
    return {};
  }
  ++own.callers;
  call.wait([&] { return own.stopped || finish(); });
  --own.callers;
  return own.stopped ? Status{Outcome::failed, "register_window", 5} : Status{};
}

void FakeDriver::deregister_window(Comm comm, tutti::nccl::Registration window) {
  const Call call(*this, "deregister_window");
  require(use(comm).registered.erase(reinterpret_cast<std::byte*>(window)) == 1,
          "a window was deregistered twice");
}

Status FakeDriver::finalize(Comm comm) {
  Call call(*this, "finalize");
  FakeComm& own = use(comm);
  require(own.launches.empty() && !own.stopped, "a busy or aborted communicator was finalized");
  require(own.graphs == 0, "a communicator was finalized before its graphs were destroyed");
  require(own.registered.empty(), "a communicator was finalized with memory registered");
  endings_.emplace_back("finalize");
  own.finalized = call.status.ok();
  if (!own.finalized || uses_sockets) return call.status;
  const auto all_have_called = [&own] {
    return std::ranges::all_of(*own.clique, &FakeComm::finalized);
  };
  if (!own.blocking) {
    own.in_progress = all_have_called;
    return {Outcome::pending};
  }
  call.wait([&] { return own.stopped || all_have_called(); });
  return {};
}

Status FakeDriver::destroy(Comm comm) {
  const Call call(*this, "destroy");
  FakeComm& own = use(comm);
  require(own.finalized, "a communicator was destroyed before it was finalized");
  endings_.emplace_back("destroy");
  own.freed = true;
  --resources_;
  return call.status;
}

Status FakeDriver::abort(Comm comm) {
  Call call(*this, "abort");
  FakeComm& own = use(comm);
  require(own.callers == 0, "a communicator was aborted under a thread that was using it");
  endings_.emplace_back("abort");
  own.stopped = true;
  if (own.sharing_child != nullptr) own.sharing_child->stopped = true;
  own.in_progress = nullptr;
  const auto has_kernels = [](const FakeComm& each) { return !each.launches.empty(); };
  call.wait([&] {
    return own.launches.empty() && own.graphs == 0 &&
           !(abort_waits_for_all_kernels && std::ranges::any_of(machine_->comms, has_kernels));
  });
  own.freed = true;
  --resources_;
  return call.status;
}

}  // namespace test
