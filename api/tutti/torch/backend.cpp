// The backend's life. Its collectives and messages are in calls.cpp.

#include "tutti/torch/backend.hpp"

#include <algorithm>
#include <random>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>

namespace tutti::pytorch {

Backend::Backend(Group group, std::chrono::milliseconds timeout, std::string name,
                 std::vector<int> world_ranks)
    : c10d::Backend(group.rank(), group.size()),
      issuer_(std::make_unique<Issuer>(
          Groups::make(std::move(group), std::move(name), std::move(world_ranks)), timeout)) {}

Issuer& Backend::issuer() const {
  if (!issuer_) refuse("this group has no peers; call reconfigure first");
  return *issuer_;
}

c10::intrusive_ptr<Backend> Backend::subgroup(const std::vector<int>& ranks,
                                              std::chrono::milliseconds timeout,
                                              const std::string& name) {
  const std::vector<int>& world_ranks = *issuer().groups().host().world_ranks;
  return c10::make_intrusive<Backend>(
      result_of(group().subgroup(ranks, {.name = name, .op_timeout = timeout}, hooks().call_site()),
                world_ranks),
      timeout, name, world_ranks);
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& opts) {
  if (std::ranges::count(ranks, rank_) == 0) return {};
  return subgroup(ranks, opts->timeout, opts->group_desc.empty() ? "split" : opts->group_desc);
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  return c10::make_intrusive<Options>(getBackendName(), issuer_ ? timeout() : first_timeout_);
}

c10d::ErrorType Backend::getError() {
  const Error error = issuer_ ? issuer_->groups().error() : Error();
  if (!error) return c10d::ErrorType::SUCCESS;
  return error.code() == Errc::timed_out ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

void Backend::eagerConnectSingleDevice(at::Device device) {
  if (issuer_ && device.is_cuda()) issuer_->groups().connect_eagerly(device, timeout());
}

void Backend::abort() {
  if (issuer_) issuer_->groups().abort("the program has aborted its process group");
}

void Backend::shutdown() {
  if (issuer_) issuer_->groups().shut_down(timeout());
}

#ifdef C10D_BACKEND_HAS_RECONFIGURE

Backend::Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                 std::chrono::milliseconds timeout)
    : c10d::Backend(rank, size), store_(std::move(store)), first_timeout_(timeout) {
  std::random_device random;
  handle_ = c10::str("tutti:", random(), "-", random());
}

WorkPtr Backend::reconfigure(const c10d::ReconfigureOptions& opts) {
  if (!store_) refuse("this group has fixed ranks; make it with enable_reconfigure=True");
  auto handles = std::visit(
      [](const auto& given) { return std::vector<std::string>(given.begin(), given.end()); },
      opts.handles);
  if (!std::holds_alternative<std::vector<std::string>>(opts.handles)) std::ranges::sort(handles);
  const auto own = std::ranges::find(handles, handle_);
  if (own == handles.end()) refuse("the handles lack this rank's own, " + handle_ + "; add it");
  if (issuer_) {
    first_timeout_ = timeout();
    issuer_->groups().abort("the program has reconfigured its process group");
    std::exchange(issuer_, {})->groups().shut_down(std::chrono::seconds(0));
  }
  c10d::PrefixStore store(c10::str(opts.uuid), store_->clone());
  store.setTimeout(opts.timeout.value_or(first_timeout_));
  Group joined = join(store, static_cast<int>(own - handles.begin()),
                      static_cast<int>(handles.size()), opts.timeout.value_or(first_timeout_));
  rank_ = joined.rank();
  size_ = joined.size();
  issuer_ = std::make_unique<Issuer>(Groups::make(std::move(joined), "world", {}), first_timeout_);
  return barrier({});
}

#endif

}  // namespace tutti::pytorch
