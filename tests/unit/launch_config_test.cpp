#include "control/launch/launch_config.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <map>
#include <thread>

#include "control/launch/slurm.hpp"
#include "support/checks.hpp"
#include "support/folder.hpp"

namespace test {
namespace {

using tutti::control::LaunchConfig;
using Kind = tutti::control::StoreLocator::Kind;
using Variables = std::map<std::string, std::string>;

auto find(const Variables& variables, const tutti::JoinOptions& options = {}) {
  return tutti::control::find_launch_config(options, [&](const char* name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
}

Variables launched(Variables changes = {}) {
  changes.merge(Variables{
      {"RANK", "1"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "node1"}, {"MASTER_PORT", "29500"}});
  return changes;
}

Variables with(Variables first, Variables second) {
  first.merge(second);
  return first;
}

Variables in_slurm_step(Variables changes = {}) {
  return with(std::move(changes), {{"SLURM_JOB_ID", "77"},
                                   {"SLURM_STEP_ID", "0"},
                                   {"SLURM_PROCID", "5"},
                                   {"SLURM_LOCALID", "1"},
                                   {"SLURM_STEP_NUM_TASKS", "7"},
                                   {"SLURM_STEP_TASKS_PER_NODE", "2(x3),1"},
                                   {"SLURM_STEP_NODELIST", "n[001,003-004],m7"}});
}

Variables under_open_mpi(Variables changes = {}) {
  return with(std::move(changes), {{"OMPI_COMM_WORLD_RANK", "2"},
                                   {"OMPI_COMM_WORLD_SIZE", "3"},
                                   {"OMPI_COMM_WORLD_LOCAL_RANK", "2"},
                                   {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"},
                                   {"PMIX_NAMESPACE", "1894"}});
}

LaunchConfig placed(const Variables& variables, const tutti::JoinOptions& options = {}) {
  const auto found = find(variables, options);
  if (const auto* cause = std::get_if<tutti::core::ErrorInfo>(&found)) FAIL(cause->text);
  return std::get<LaunchConfig>(found);
}

std::string refusal(const Variables& variables, const tutti::JoinOptions& options = {}) {
  const auto cause = std::get<tutti::core::ErrorInfo>(find(variables, options));
  CHECK(cause.code == Errc::invalid_argument);
  return cause.text;
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("with nothing set, a process is a world of one") {
    CHECK(placed({}).size == 1);
    CHECK(placed({{"WORLD_SIZE", "1"}}).size == 1);
    CHECK(placed(launched(), {.size = 1}).rank == 0);
  }

  TEST_CASE("the transport comes from its option, or from its variable in any spelling") {
    using enum tutti::HostTransport;
    const auto transport = [](const char* value, const tutti::JoinOptions& options = {}) {
      return placed(launched({{"TUTTI_TRANSPORT", value}}), options).transport;
    };
    CHECK(transport(" TCP\r\n") == tcp);
    CHECK(transport("Shm") == shm);
    CHECK((transport("auto") == automatic && transport("") == automatic));
    CHECK(transport("tcp", {.transport = automatic}) == automatic);
    CHECK_HAS(refusal({{"TUTTI_TRANSPORT", "ib"}}),
              "TUTTI_TRANSPORT is \"ib\"; give auto, shm or tcp");
  }

  TEST_CASE("data is encrypted unless the option or the variable says otherwise") {
    const auto encrypts = [](const char* value, const tutti::JoinOptions& options = {}) {
      return placed(launched({{"TUTTI_ENCRYPT_DATA", value}}), options).encrypts_data;
    };
    CHECK((placed(launched()).encrypts_data && encrypts("") && encrypts("On") && encrypts("1")));
    CHECK((!encrypts(" OFF\r\n") && !encrypts("0") && !encrypts("False")));
    CHECK((encrypts("off", {.encrypt_data = true}) && !encrypts("", {.encrypt_data = false})));
    CHECK_HAS(refusal({{"TUTTI_ENCRYPT_DATA", "of"}}), "is \"of\"; give on or off");
  }

  TEST_CASE("variables may carry blanks, and options beat them") {
    const auto place =
        placed(launched({{"RANK", " 3\r\n"}, {"LOCAL_RANK", "01"}, {"MASTER_ADDR", "\tn2 "}}));
    CHECK((place.rank == 3 && place.size == 4 && place.local_rank == 1 &&
           place.locator.host == "n2" && place.locator.port == 29500));
    const auto own =
        placed(launched({{"MASTER_PORT", "junk"}}), {.rank = 0, .size = 2, .address = "[::1]:7"});
    CHECK((own.rank == 0 && own.size == 2 && own.locator.host == "::1" && own.locator.port == 7 &&
           own.hosts_store));
    CHECK(placed(launched({{"MASTER_ADDR", "::1"}})).locator.host == "::1");
  }

  TEST_CASE("values that are spelt differently count as equal") {
    CHECK(placed(launched({{"MASTER_ADDR",
                            "\xEF\xBB\xBF"
                            "n2\r\n"}}))
              .locator.host == "n2");
    CHECK(placed(launched({{"WORLD_SIZE", "+4"}, {"LOCAL_WORLD_SIZE", "04"}})).on_one_machine);
    CHECK(!placed(launched({{"RANK", "0"}, {"TUTTI_STORE_PORT", "029500"}})).hosts_store);
    const Variables agent = launched({{"TORCHELASTIC_USE_AGENT_STORE", "TRUE "}});
    CHECK(placed(with({{"MASTER_ADDR", "[fd00::1]"}}, agent)).locator.kind == Kind::torch_store);
    CHECK(placed(agent, {.address = "Node1:29500"}).locator.kind == Kind::torch_store);
  }

  TEST_CASE("rank 0 hosts the store unless the launcher does, on that port") {
    CHECK(!placed(launched({{"RANK", "0"}, {"TUTTI_STORE_PORT", "29500"}})).hosts_store);
    CHECK(placed(launched({{"RANK", "0"}, {"TUTTI_STORE_PORT", "29501"}})).hosts_store);
  }

  TEST_CASE("Slurm's lists expand with their zeros, and malformed ones are refused") {
    using Names = std::vector<std::string>;
    using tutti::control::expand_counts;
    using tutti::control::expand_hosts;
    CHECK(expand_hosts("n[1,2]") == Names{"n1", "n2"});
    CHECK(expand_hosts("n[001,003-004],m7") == Names{"n001", "n003", "n004", "m7"});
    CHECK(expand_hosts("r[1-2]n[09-10].x") == Names{"r1n09.x", "r1n10.x", "r2n09.x", "r2n10.x"});
    CHECK(expand_hosts("n[9-10]") == Names{"n9", "n10"});
    for (const char* list : {"", "a,", ",a", "n[", "n[]", "n]", "n[2-1]", "n[a]", "n[1-]", "a b",
                             "n[0-4294967295]", "n[1-999][1-999]"}) {
      CHECK_MESSAGE(!expand_hosts(list), std::string(list));
    }
    CHECK(expand_counts("2(x3),1") == std::vector{2, 2, 2, 1});
    for (const char* list : {"", "2(x", "2(x0)", "2(3)", "2,", "-1", "1(x4000000000)"}) {
      CHECK_MESSAGE(!expand_counts(list), std::string(list));
    }
    CHECK_HAS(refusal(in_slurm_step({{"SLURM_STEP_NODELIST", "n[1"}})),
              "SLURM_STEP_NODELIST is \"n[1\"");
    CHECK_HAS(refusal(in_slurm_step({{"SLURM_STEP_TASKS_PER_NODE", "x"}})), "as in 2(x3),1");
  }

  TEST_CASE("under Slurm, each step meets on the first host, and a batch script is alone") {
    const LaunchConfig place = placed(in_slurm_step({{"WORLD_SIZE", "7"}}));
    CHECK((place.rank == 5 && place.size == 7 && place.local_rank == 1 && !place.on_one_machine));
    CHECK((place.source == "Slurm" && place.locator.host == "n001" && place.locator.port >= 61440));
    CHECK(placed(in_slurm_step({{"SLURM_STEP_ID", "1"}})).locator.token != place.locator.token);
    CHECK(placed(in_slurm_step({{"MASTER_PORT", "9"}})).locator.describe() ==
          "the store at n001:9");
    CHECK(placed(in_slurm_step({{"SLURM_STEP_TASKS_PER_NODE", "7"}})).locator.kind == Kind::local);
    CHECK(placed({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_JOB_ID", "7"}}).size == 1);
  }

  TEST_CASE("the innermost launcher wins, and is named") {
    const Variables torchrun =
        launched({{"TORCHELASTIC_RUN_ID", "none"}, {"TORCHELASTIC_USE_AGENT_STORE", "True"}});
    const LaunchConfig inner = placed(in_slurm_step(under_open_mpi(torchrun)));
    CHECK(
        (inner.source == "torchrun" && inner.rank == 1 && inner.locator.kind == Kind::torch_store));
    CHECK(placed(with({{"TUTTI_STORE_PORT", "29500"}}, torchrun)).locator.kind == Kind::address);
    CHECK(placed(torchrun, {.address = "other:29500"}).locator.kind == Kind::address);
    CHECK(placed(torchrun, {.address = "node1:29500"}).locator.kind == Kind::torch_store);
    CHECK(placed(in_slurm_step(under_open_mpi())).source == "Open MPI");
    CHECK(placed(in_slurm_step({{"PMI_RANK", "5"}, {"PMI_SIZE", "7"}})).source == "Slurm");
    CHECK(placed(torchrun, {.rank = 0, .size = 2}).source == "JoinOptions");
  }

  TEST_CASE("MPI needs an address only across machines, and only outside Slurm") {
    const LaunchConfig place = placed(under_open_mpi());
    CHECK((place.rank == 2 && place.size == 3 && place.locator.kind == Kind::local));
    CHECK(placed(under_open_mpi({{"PMIX_NAMESPACE", "1895"}})).locator.token !=
          place.locator.token);
    const Variables spread = under_open_mpi({{"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}});
    CHECK_HAS(refusal(spread), "3 ranks, as Open MPI says, need a place to meet");
    CHECK(placed(with(spread, {{"SLURM_JOB_NODELIST", "a[2-4]"}})).locator.host == "a2");
  }

  TEST_CASE("a job that nothing tells from others in its allocation must be given a port") {
    const std::string remedy = "give each job its own MASTER_PORT";
    std::array<int, 2> to_no_proxy{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, to_no_proxy.data()) == 0);
    const Variables hydra{{"MPI_LOCALNRANKS", "1"},
                          {"PMI_RANK", "1"},
                          {"PMI_SIZE", "2"},
                          {"SLURM_JOB_ID", "77"},
                          {"SLURM_JOB_NODELIST", "n[1-2]"}};
    CHECK_HAS(refusal(hydra), remedy);
    CHECK_HAS(refusal(with(hydra, {{"PMI_FD", std::to_string(to_no_proxy[0])}})), remedy);
    for (const int end : to_no_proxy) ::close(end);
    CHECK(placed(with(hydra, {{"MASTER_PORT", "9"}})).locator.describe() == "the store at n1:9");

    Variables nameless = under_open_mpi({{"SLURM_JOB_ID", "77"}, {"SLURM_JOB_NODELIST", "n[1-2]"}});
    nameless.erase("PMIX_NAMESPACE");
    CHECK_HAS(refusal(nameless), remedy);
    CHECK_HAS(refusal(in_slurm_step(), {.rank = 0, .size = 2}), remedy);
    CHECK(placed(in_slurm_step(), {.rank = 0, .size = 7}).locator.port >= 61440);
  }

  TEST_CASE("a launcher that gives no rank and no size does not make worlds of one") {
    const Variables by_port{{"MPI_LOCALNRANKS", "2"}, {"PMI_ID", "1"}, {"PMI_PORT", "n1:5"}};
    CHECK_HAS(refusal(by_port), "set neither PMI_RANK nor PMI_SIZE");
    CHECK(placed(by_port, {.size = 1}).size == 1);
  }

  TEST_CASE("the launchers in common use give the rank and the size") {
    const Variables address{{"MASTER_ADDR", "tcp://node1:29500"}};
    for (const auto& [rank, size] :
         std::map<std::string, std::string>{{"PMI_RANK", "PMI_SIZE"},
                                            {"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
                                            {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
                                            {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
                                            {"HOROVOD_RANK", "HOROVOD_SIZE"},
                                            {"PALS_RANKID", "WORLD_SIZE"},
                                            {"PMIX_RANK", "WORLD_SIZE"}}) {
      const LaunchConfig place = placed(with({{rank, "1"}, {size, "4"}}, address));
      CHECK((place.rank == 1 && place.size == 4 && place.locator.host == "node1"));
      CHECK_HAS(refusal(with({{rank, "1"}}, address)), "there is no size; set " + size);
    }
    CHECK(placed(in_slurm_step(with({{"PMI_RANK", "1"}, {"PMI_SIZE", "4"}}, address))).size == 4);
    CHECK(placed({{"FLUX_TASK_RANK", "1"},
                  {"FLUX_JOB_SIZE", "2"},
                  {"FLUX_JOB_NNODES", "1"},
                  {"FLUX_JOB_ID", "f1"}})
              .locator.kind == Kind::local);
    CHECK(placed({{"PALS_RANKID", "0"}, {"PALS_LOCAL_SIZE", "1"}}).size == 1);
    CHECK_HAS(refusal({{"PALS_RANKID", "0"}, {"PALS_LOCAL_SIZE", "2"}}), "there is no size");
  }

  TEST_CASE("a WORLD_SIZE of 1 that is left around a launcher does not make worlds of one") {
    const Variables pod{{"RANK", "0"}, {"WORLD_SIZE", "1"}};
    CHECK_HAS(refusal(under_open_mpi(pod)),
              R"(WORLD_SIZE is "1", but OMPI_COMM_WORLD_SIZE is "3")");
    CHECK_HAS(refusal(in_slurm_step(pod)), "unset RANK and WORLD_SIZE");
    CHECK(placed(under_open_mpi(pod), {.size = 1}).size == 1);
    CHECK(placed(in_slurm_step(with(pod, {{"TORCHELASTIC_RUN_ID", "none"}}))).size == 1);
    CHECK(placed(with(pod, {{"PMI_RANK", "0"}, {"PMI_SIZE", "1"}})).size == 1);
  }

  TEST_CASE("an Indexed Job gives the rank, but only beside WORLD_SIZE") {
    CHECK(placed({{"JOB_COMPLETION_INDEX", "3"}}).size == 1);
    CHECK(
        placed({{"JOB_COMPLETION_INDEX", "3"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "job-0.svc:5"}})
            .rank == 3);
  }

  TEST_CASE(
      "a job on one machine keeps to loopback, unless its options or its store say otherwise") {
    const Variables local = launched({{"LOCAL_WORLD_SIZE", "4"}});
    CHECK(placed(local).locator.host == "localhost");
    CHECK(placed(local, {.address = "node1:7"}).locator.host == "node1");
    CHECK(placed(local, {.external_store = true}).locator.host == "node1");
    CHECK(!placed(local, {.rank = 0, .size = 4, .address = "file:///job"}).on_one_machine);
    CHECK(!placed(local, {.size = 1}).is_part_of_more);
    CHECK(placed(launched({{"LOCAL_WORLD_SIZE", "2"}}), {.size = 1}).is_part_of_more);
  }

  TEST_CASE("the default secret is made once in the home folder, and must be private") {
    namespace fs = std::filesystem;
    const Folder home;
    const fs::path file = home.path() + "/.tutti-secret";
    const auto find_in = [](const std::string& folder, tutti::control::Secret& secret) {
      return find_default_secret([&](const char*) { return folder.c_str(); }, secret);
    };
    std::array<tutti::control::Secret, 8> secrets;
    {
      std::vector<std::jthread> ranks;
      ranks.reserve(secrets.size());
      for (auto& secret : secrets) ranks.emplace_back([&] { find_in(home.path(), secret); });
    }
    for (const auto& secret : secrets) CHECK(secret.reveal() + "\n" == read_file(file));
    CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
    CHECK(std::distance(fs::directory_iterator(home.path()), {}) == 1);

    CHECK(!find_in(home.path() + "/none", secrets[1]));
    CHECK((secrets[1] && secrets[1].reveal() != secrets[0].reveal()));
    fs::permissions(file, fs::perms::others_read, fs::perm_options::add);
    CHECK_HAS(find_in(home.path(), secrets[0]).value_or(tutti::core::ErrorInfo{}).text,
              "chmod 600");
  }

  TEST_CASE("a secret is the same however it was saved, and no error quotes it") {
    const std::string secret = "0123456789abcdef";
    const Folder folder;
    const std::string file = folder.path() + "/secret";
    for (const std::string& saved : {secret, secret + "\n", "\xEF\xBB\xBF" + secret + " \r\n"}) {
      std::ofstream(file) << saved;
      CHECK(placed({{"TUTTI_SECRET_FILE", file}}).secret.reveal() == secret);
    }
    CHECK(placed({{"TUTTI_SECRET", secret + "1"}, {"TUTTI_SECRET_FILE", file}}).secret.reveal() ==
          secret + "1");
    const std::string brief = refusal({{"TUTTI_SECRET", "hunter2"}});
    CHECK((contains(brief, "TUTTI_SECRET holds 7 bytes") && !contains(brief, "hunter2")));
    CHECK_HAS(refusal({{"TUTTI_SECRET", ""}}), "holds 0 bytes");
    CHECK_HAS(refusal({{"TUTTI_SECRET_FILE", "/dev/zero"}}), "over 1024 bytes");
    CHECK_HAS(refusal({{"TUTTI_SECRET_FILE", file + "x"}}), "No such file");
    CHECK_HAS(refusal({{"TUTTI_SECRET_FILE", folder.path()}}), "Is a directory");
    // The launcher's own is for its store alone.
    const Variables run = launched({{"TUTTI_STORE_PORT", "29500"}, {"TUTTI_STORE_SECRET", "made"}});
    CHECK(placed(run, {.secret = secret}).secret.reveal() == "made");
    CHECK(!placed(run, {.address = "other:7"}).secret);
  }

  TEST_CASE("a malformed variable is refused with its name and value") {
    for (const std::string port : {"", "12x", "70000", "0", "-1", "1.5", "99999999999999999999"}) {
      CHECK_HAS(refusal(launched({{"MASTER_PORT", port}})),
                "MASTER_PORT is \"" + port + "\"; give a whole number");
    }
    CHECK_HAS(refusal(launched({{"MASTER_PORT", "tcp://127.0.0.1:1234"}})), "Kubernetes");
    CHECK_HAS(refusal(launched({{"RANK", "4"}})), "RANK is \"4\"; give a whole number from 0 to 3");
    CHECK_HAS(refusal(launched({{"WORLD_SIZE", "0"}})), "WORLD_SIZE is \"0\"");
    CHECK_HAS(refusal(launched({{"LOCAL_RANK", "gpu0"}})), "LOCAL_RANK is \"gpu0\"");
    for (const std::string host : {"", "a b", "http://node1", "tcp://", "[::1", "[::1]x"}) {
      CHECK_HAS(refusal(launched({{"MASTER_ADDR", host}})), "MASTER_ADDR is \"" + host + "\"");
    }
    CHECK_HAS(refusal(launched({{"MASTER_ADDR", "fe80::1%eth0"}})), "not link-local");
    CHECK_HAS(refusal(launched({{"TUTTI_ADDRESS", "file://job"}})), "give the whole path");
    CHECK_HAS(refusal({{"RANK", "0"}}), "set WORLD_SIZE");
    CHECK_HAS(refusal({{"WORLD_SIZE", "2"}}), "set RANK");
    CHECK_HAS(refusal({}, {.rank = 0, .size = 2}), "MASTER_ADDR is not set");
    CHECK_HAS(refusal({}, {.rank = 0, .size = 2, .address = "a:b"}),
              "the port in JoinOptions::address is \"b\"");
  }
}

}  // namespace test
