// The state machines of works and groups, on a fake clock and a backend that never finishes.

#include "core/cancellation.hpp"
#include "core/group_state.hpp"
#include "core/validate.hpp"
#include "executor/task_scheduler.hpp"
#include "support/checks.hpp"
#include "support/clocks.hpp"

namespace test {
namespace {

namespace core = tutti::core;
using core::WorkRef;
using core::WorkState;

struct Fixture : core::GroupControl, core::WorkObserver {
  struct Stuck final : core::Backend {
    void start(core::Lock& /*lock*/, WorkState& /*work*/) override {}
    void plan_connect(WorkState& /*work*/, std::span<const int> /*peers*/,
                      bool /*everyone*/) override {}
    bool withdraw(WorkState& work) override { return work.calls.front().kind == core::Kind::recv; }
    void explain(const WorkState& /*work*/, core::ErrorInfo& cause) const override {
      cause.culprits = {1};
    }
    void give_up(WorkState& work) override {
      work.runtime->finish(work, work.make_error(*work.group->failure(), false));
    }
    void fail() override { ++failures; }
    void note_departure() override {}
    void close() override {}
    bool closed() override { return true; }
    int failures = 0;
  };

  Fixture() {
    core::GroupInfo info;
    info.name = "g";
    info.members = {0, 1};
    info.process_names =
        std::make_shared<std::vector<std::string>>(std::vector<std::string>{"rank 0", "rank 1"});
    info.op_timeout = 10s;
    info.cancel_grace = 1s;
    group = std::make_shared<core::GroupState>(runtime, info, *this, *this);
    group->set_backend(tutti::Memory::host, backend);
  }
  Fixture(const Fixture&) = delete;
  Fixture& operator=(const Fixture&) = delete;
  virtual ~Fixture() {  // NOLINT(bugprone-exception-escape)
    const core::Lock lock(*runtime);
    while (WorkState* work = runtime->pending().front()) runtime->finish(*work);
    runtime->flush_record();
  }

  void tell_failure(const core::GroupState& /*group*/) override { ++notices; }
  void tell_final_counters(const core::GroupState& /*group*/, core::FinalCounters said) override {
    final_counters = said;
  }
  void tell_refusal(const core::GroupState& /*group*/, const core::CallId& call,
                    const core::ErrorInfo& /*cause*/) override {
    refused.push_back(call.number);
  }
  [[nodiscard]] bool holds_lease(const core::GroupState& /*group*/,
                                 core::TimePoint /*now*/) const override {
    return true;
  }
  std::shared_ptr<core::Fence> fence() override { return nullptr; }
  void note_chained_groups() override {}
  bool inquire(WorkState& /*work*/) override { return inquires; }
  void check_calls(core::GroupState& /*group*/) override {}
  void note_start(WorkState& /*work*/) override {}
  void note_end(WorkState& /*work*/, core::TimePoint /*when*/) override {}
  void note_failure(const core::GroupState& /*group*/) override {}

  WorkRef submit(core::Kind kind, tutti::Timeout timeout = {}) const {
    WorkRef work = runtime->make_work(core::WorkKind::operation, core::traits(kind).name, {});
    work->group = group;
    core::add_call(*work, {.kind = kind, .peer = 1}, {});
    core::set_options(*work, {.timeout = timeout});
    core::Lock lock(*runtime);
    group->submit(lock, *work);
    return work;
  }

  tutti::Error refusal(core::Kind kind) const { return submit(kind)->error; }

  void pass(core::Duration length) const {
    const core::Lock lock(*runtime);
    core::expire(*runtime, ManualClock::advance(length));
  }

  ManualClock clock;
  std::shared_ptr<core::Runtime> runtime =
      std::make_shared<core::Runtime>(tutti::EngineOptions{.max_pending = 3});
  std::shared_ptr<Stuck> backend = std::make_shared<Stuck>();
  std::shared_ptr<core::GroupState> group;
  bool inquires = false;
  int notices = 0;
  core::FinalCounters final_counters;
  std::vector<std::uint64_t> refused;
};

/// Lifecycle works that wait for an operation, and count how often they look at it.
struct Sleepers : Fixture {
  core::Task sleep(WorkRef work, WorkRef operation) {
    for (++looks; !operation->done && !work->interrupted; ++looks) {
      co_await task_scheduler.end_of(*operation);
    }
    runtime->finish(*work);
  }

  WorkRef start(const WorkRef& operation, core::Duration timeout = 1h) {
    WorkRef work = runtime->make_work(core::WorkKind::lifecycle, "split", {});
    work->timeout = timeout;
    core::Lock lock(*runtime);
    runtime->track(*work);
    task_scheduler.start(lock, *work, sleep(work, operation));
    return work;
  }

  int looks_in_a_poll() {
    looks = 0;
    core::Lock lock(*runtime);
    task_scheduler.poll(lock);
    return looks;
  }

  void finish(const WorkRef& operation) const {
    const core::Lock lock(*runtime);
    runtime->finish(*operation);
  }

  tutti::executor::TaskScheduler task_scheduler;
  int looks = 0;
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE_FIXTURE(Sleepers, "a procedure sleeps until its operation ends, or its own time") {
    const WorkRef first = submit(core::Kind::barrier);
    const WorkRef second = submit(core::Kind::barrier);
    const std::array works{start(first), start(first), start(second), start(second, 1s)};
    CHECK(looks_in_a_poll() == 0);
    finish(first);
    CHECK(looks_in_a_poll() == 2);
    CHECK((works[0]->done && works[1]->done));
    pass(1s);
    CHECK(looks_in_a_poll() == 1);
    CHECK((!works[2]->done && works[3]->done));
    CHECK(looks_in_a_poll() == 0);
    finish(second);
    CHECK(looks_in_a_poll() == 1);
    CHECK(works[2]->done);
  }

  TEST_CASE_FIXTURE(Fixture, "an error that a peer passes on names the same call once") {
    const WorkRef first = submit(core::Kind::barrier);
    const WorkRef second = submit(core::Kind::barrier);
    const tutti::Error error = first->make_error({Errc::peer_died, "rank 1 died", {1}});
    const std::string said = error.what();
    CHECK(first->make_error(core::cause_of(error)).what() == said);
    CHECK(std::string(second->make_error(core::cause_of(error)).what()).ends_with(": " + said));
  }

  TEST_CASE_FIXTURE(Fixture, "a deadline counts from the call, and the earliest one is the cause") {
    const WorkRef first = submit(core::Kind::barrier);
    pass(4s);
    const WorkRef second = submit(core::Kind::barrier, 5s);
    pass(5s - 1ns);
    CHECK_OK(group->error());
    CHECK(runtime->next_deadline() == core::Clock::now() + 1ns);
    pass(1h);
    CHECK_ERROR(group->error(), Errc::timed_out, "after 5 s in barrier #2");
    CHECK(culprits(group->error()) == std::vector{1});
    pass(0s);
    CHECK((first->done && second->done && !first->released));
    CHECK((notices == 1 && backend->failures == 1));
  }

  TEST_CASE_FIXTURE(Fixture, "an inquiry that never concludes delays a deadline only a little") {
    inquires = true;
    const WorkRef work = submit(core::Kind::barrier, 1s);
    pass(1s);
    CHECK_OK(group->error());
    pass(110ms);
    CHECK_ERROR(group->error(), Errc::timed_out, "after 1 s in barrier #1");
  }

  TEST_CASE_FIXTURE(Fixture, "no_deadline never comes") {
    const WorkRef work = submit(core::Kind::recv, tutti::no_deadline);
    pass(24h * 365 * 50);
    CHECK(!work->done);
    CHECK(runtime->next_deadline() == core::never);
  }

  TEST_CASE_FIXTURE(Fixture, "the grace runs from the first cancel, and never past the deadline") {
    const WorkRef work = submit(core::Kind::barrier);
    tutti::detail::cancel_work(*work);
    pass(999ms);
    tutti::detail::cancel_work(*work);
    CHECK_OK(group->error());
    pass(1ms);
    CHECK_ERROR(group->error(), Errc::cancelled, "rank 0 cancelled barrier #1");
  }

  TEST_CASE_FIXTURE(Fixture, "a deadline inside the grace is a timeout") {
    const WorkRef work = submit(core::Kind::barrier, 300ms);
    tutti::detail::cancel_work(*work);
    pass(300ms);
    CHECK_ERROR(group->error(), Errc::timed_out, "300 ms");
  }

  TEST_CASE_FIXTURE(Fixture,
                    "past the bound on pending works, a call is refused and keeps its number") {
    const std::array works{submit(core::Kind::barrier), submit(core::Kind::barrier),
                           submit(core::Kind::recv)};
    CHECK_ERROR(refusal(core::Kind::barrier), Errc::queue_full,
                "barrier #3 on 'g': 3 works are pending");
    tutti::detail::drop_work(*works[2], false);
    CHECK(submit(core::Kind::barrier)->calls.front().number == 4);
    CHECK(refused == std::vector<std::uint64_t>{3});
    CHECK_OK(group->error());
  }

  TEST_CASE_FIXTURE(Fixture, "a deadline moves on by the time for which the process did not run") {
    const WorkRef work = submit(core::Kind::barrier, 4s);
    runtime->expect_check_in(core::Clock::now() + 1s);
    pass(61s);
    runtime->expect_check_in(core::never);
    pass(3s - 1ns);
    CHECK_OK(group->error());
    pass(1ns);
    CHECK_ERROR(group->error(), Errc::timed_out, "after 4 s");
  }

  TEST_CASE_FIXTURE(Fixture, "a goodbye fails only the calls past its counters") {
    {
      const core::Lock lock(*runtime);
      group->note_departure(1, {{1, 0}, {}});
    }
    CHECK(!submit(core::Kind::barrier)->done);
    CHECK_ERROR(refusal(core::Kind::barrier), Errc::peer_left, "rank 1 has left");
    CHECK_ERROR(refusal(core::Kind::send), Errc::peer_left, "rank 1 has left");
    const core::Lock lock(*runtime);
    runtime->finish(*group->operations().front());
    group->close();
    CHECK(final_counters.collectives[0] == 2);
    CHECK(final_counters.traffic.empty());
  }
}

}  // namespace test
