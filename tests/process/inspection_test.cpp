// `tutti status` and `tutti trace` on real jobs.

#include <fstream>
#include <thread>

#include "control/connection/handshake.hpp"
#include "support/caller.hpp"
#include "support/folder.hpp"
#include "support/job.hpp"

namespace test {
namespace {

/// Its output, once it has ended with `code`.
std::string tutti_says(std::vector<std::string> words, int code = 0,
                       const tutti::cli::Variables& variables = {}) {
  words.insert(words.begin(), program("tutti"));
  Command command(words, variables);
  CHECK_MESSAGE(command.finish() == code, command.output());
  return command.output();
}

}  // namespace

TEST_SUITE("process") {
  TEST_CASE("status names a straggler, and then a frozen rank, before anything times out") {
    const Folder folder;
    Job job("survive-slow", "host", 3, 1, 3);
    job.variables["TUTTI_TRACE_DIR"] = folder.path();
    for (int rank = 0; rank < 3; ++rank) job.start_next();
    job.await_all("generation 0");
    Command live({program("tutti"), "status", job.address(), "--interval", "0.2", "--dump"});
    CHECK_MESSAGE(live.await_output("Straggler: rank 1 (host"), live.output());
    CHECK(eventually([&] { return !folder.find("rank-2-").empty(); }));
    job[2].signal(SIGSTOP);
    CHECK_MESSAGE(live.await_output("is frozen or cut off"), live.output());
    for (int rank = 0; rank < 3; ++rank) job[rank].signal(SIGKILL);
    CHECK(live.finish() == 0);
    CHECK(live.last_line() == "The job has ended.");
  }

  TEST_CASE("status and store say what is wrong with an address") {
    const Port port;
    CHECK_HAS(tutti_says({"status", port.address()}, 1), "cannot reach the store at 127.0.0.1");
    CHECK_HAS(tutti_says({"status", "127.0.0.1:12x"}, 1), "the port in ADDRESS is \"12x\"");
    Job job("survive", "host", 2, 0, 2);
    job.host_store();
    CHECK_HAS(tutti_says({"status", job.address()}, 1), "no job runs at that store");
    CHECK_HAS(tutti_says({"store", job.address()}, 1), "in use; give a free port");
  }

  TEST_CASE("status tells apart two stores on one port") {
    Job job("wait", "host", 2, 0);
    job.await_all("waiting");
    const std::string port = job.address().substr(job.address().find(':'));
    Command idle({program("tutti"), "store", "127.0.0.2" + port});
    REQUIRE(idle.await_output("The store is at"));
    CHECK_HAS(tutti_says({"status", "--once", "--interval", "0.05", job.address()}), "rank");
    CHECK_HAS(tutti_says({"status", "--once", "127.0.0.2" + port}, 1), "no job runs at that store");
    CHECK_HAS(tutti_says({"status", "--once", "127.0.0.3" + port}, 1),
              "cannot reach the store at 127.0.0.3");
  }

  TEST_CASE("status names the wire version of a store from another release") {
    const auto listener = tutti::os::listen_on(tutti::os::loopback);
    // Under load, it may give up on a dial and make another.
    const std::jthread store([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (!tutti::os::wait_until_ready(listener, true, tutti::core::Clock::now() + 10ms))
          continue;
        const Caller newer(tutti::os::accept_from(listener));
        newer.send(tutti::control::Preamble{tutti::control::Answer::expected_magic, 999});
        std::ignore = newer.read(tutti::control::max_greeting);
      }
    });
    CHECK_HAS(tutti_says({"status", tutti::os::local_endpoint(listener).to_string()}, 1),
              "refuses: it speaks wire version 999");
  }

  TEST_CASE("trace names the rank that stalled, and skips by name what it cannot use") {
    const Folder folder;
    const std::vector<std::string> stall{"run",           "-n",   "3", "--", program("scenario"),
                                         "survive-stall", "host", "1"};
    tutti_says(stall, 1, {{"TUTTI_TRACE_DIR", folder.path()}});
    const std::string whole = tutti_says({"trace", folder.path()});
    CHECK_HAS(whole, "in all_reduce #3 [loss] on 'world': rank 1 never issued it; rank 1 (host");
    CHECK_HAS(whole, "1 on 'world'");
    CHECK(!folder.find("timeline").empty());
    CHECK_HAS(tutti_says({"trace", folder.path(), "-o", folder.find("rank-0-")}, 1), "is a dump");

    std::filesystem::resize_file(folder.find("rank-1-"), 100);
    std::ofstream(folder.path() + "/notes.txt") << "hello";
    const std::string partial = tutti_says({"trace", folder.path()});
    for (const char* words : {".json: it is cut off", "notes.txt: it is not JSON",
                              "no dump from rank 1", "rank 1 is without a dump"}) {
      CHECK_HAS(partial, words);
    }
    CHECK(!contains(partial, "Skipped " + folder.find("timeline")));
    tutti_says(stall, 1, {{"TUTTI_TRACE_DIR", folder.path()}});
    const std::string of_two = tutti_says({"trace", folder.path()});
    CHECK_HAS(of_two, "Skipped the dumps of 1 other job; --job ");
    CHECK(of_two.find("--job") == of_two.rfind("--job"));
    CHECK_HAS(tutti_says({"trace", folder.path() + "/none"}, 1), "cannot read");
  }

  TEST_CASE("dumps and timelines are private, and trace overwrites only its own timeline") {
    namespace fs = std::filesystem;
    const Folder folder;
    const fs::path in = folder.path();
    tutti_says({"run", "-n", "2", "--", program("scenario"), "throw", "host", "1"}, 1,
               {{"TUTTI_TRACE_DIR", in}});
    std::ofstream(in / "timeline.json") << "mine";
    fs::create_symlink(in / "elsewhere", in / "timeline-2.json");
    for (int again = 0; again < 2; ++again)
      CHECK_HAS(tutti_says({"trace", in}), "Timeline: " + (in / "timeline-3.json").string());
    CHECK(read_file(in / "timeline.json") == "mine");
    CHECK(!fs::exists(in / "elsewhere"));
    for (const char* name : {"rank-1-", "timeline-3"}) {
      CHECK(fs::status(folder.find(name)).permissions() ==
            (fs::perms::owner_read | fs::perms::owner_write));
    }
  }

  TEST_CASE("with no setting, the rank that throws dumps too, where trace looks") {
    const Folder folder;
    const tutti::cli::Variables variables{{"TUTTI_TRACE_DIR", ""}, {"TMPDIR", folder.path()}};
    CHECK_HAS(tutti_says({"run", "-n", "2", "--", program("scenario"), "throw", "host", "1"}, 1,
                         variables),
              "tutti trace " + folder.path());
    const std::string said = tutti_says({"trace"}, 0, variables);
    CHECK_HAS(said, "rank 1 (host");
    CHECK(!contains(said, "no dump"));
  }
}

}  // namespace test
