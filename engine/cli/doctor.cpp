#include "cli/doctor.hpp"

#include <linux/io_uring.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "cli/process.hpp"
#include "control/launch/launch_config.hpp"
#include "control/launch/launcher_env.hpp"
#include "control/rendezvous/addresses.hpp"
#include "control/rendezvous/store_resolver.hpp"
#include "control/shm_policy.hpp"
#include "nccl/driver/socket_interface.hpp"
#include "nccl/driver/system_info.hpp"
#include "os/environment.hpp"
#include "os/machine.hpp"
#include "os/shared_memory.hpp"
#include "tutti/version.hpp"

namespace tutti::cli {
namespace {

using control::LaunchConfig;
using control::StoreLocator;

/// 0 if it cannot be read.
long read_number(const char* file) {
  long number = 0;
  std::ifstream(file) >> number;
  return number;
}

/// Reads the child's standard error to its end. Standard output is drained too, or the child could
/// block on a full pipe.
std::string read_errors(const Child& child) {
  std::string errors;
  std::array<char, 4096> part{};
  std::array pipes{pollfd{child.out.get(), POLLIN, 0}, pollfd{child.err.get(), POLLIN, 0}};
  while (pipes.back().fd >= 0) {
    ::poll(pipes.data(), pipes.size(), -1);
    for (pollfd& each : pipes) {
      if (each.revents == 0) continue;
      const ssize_t size = ::read(each.fd, part.data(), part.size());
      if (size > 0 && &each == &pipes.back())
        errors.append(part.data(), static_cast<std::size_t>(size));
      if (size == 0) each.fd = -1;
    }
  }
  return errors;
}

class Doctor {
 public:
  int examine() {
    ok("tutti", core::format("{}{}", TUTTI_VERSION ", with ", describe_loop()));
    const bool has_gpu = examine_gpus();
    examine_io_uring();
    examine_shared_memory();
    const auto found = control::find_launch_config({}, os::read_variable);
    const auto* const config = std::get_if<LaunchConfig>(&found);
    examine_limits(config != nullptr ? config->size : 1);
    if (config != nullptr) {
      examine_launcher(*config);
      examine_interface(*config);
      examine_secret(*config);
    } else {
      problem("launcher", std::get<core::ErrorInfo>(found).text);
    }
    self_test("shm", "through shared memory");
    self_test("tcp", "by TCP");
    if (has_gpu) self_test("gpu", "on the GPU");
    std::puts(problems_ == 0 ? "No problem found."
                             : core::format("{}{} found.", problems_,
                                            problems_ == 1 ? " problem" : " problems")
                                   .c_str());
    return problems_ == 0 ? 0 : 1;
  }

 private:
  static void say(const char* level, const char* topic, const std::string& message) {
    std::printf("%-8s %-14s %s\n", level, topic, message.c_str());
    std::fflush(stdout);
  }
  static void ok(const char* topic, const std::string& message) { say("ok", topic, message); }
  /// Reports something that affects only some jobs.
  static void note(const char* topic, const std::string& message) { say("note", topic, message); }
  void problem(const char* topic, const std::string& message) {
    ++problems_;
    say("PROBLEM", topic, message);
  }

  bool examine_gpus() {
    const nccl::SystemInfo found = nccl::system_info();
    if (!found.driver.empty()) ok("driver", "supports " + found.driver);
    for (int ordinal = 0; const std::string& gpu : found.gpus)
      ok("GPU", core::format("{}: {}", ordinal++, gpu));
    if (found.gpus.empty()) {
      note("GPU", core::format("{}; host memory works all the same. In a container, ask for GPUs, "
                               "and check CUDA_VISIBLE_DEVICES",
                               found.problem.empty() ? "CUDA finds none" : found.problem));
    } else if (!found.problem.empty()) {
      problem("NCCL", found.problem);
    } else {
      ok("NCCL", found.nccl);
    }
    return !found.gpus.empty() && found.problem.empty();
  }

  void examine_io_uring() {
    io_uring_params parameters{};
    const File ring(static_cast<int>(::syscall(SYS_io_uring_setup, 8, &parameters)));
    const std::string why = ring.get() < 0 ? os::describe_errno(errno) : "";
    const bool needed = loop_uses_io_uring();
    if (why.empty())
      return ok("io_uring", needed ? "in use" : "allowed, for a build with TUTTI_IO_URING");
    if (!needed)
      return ok("io_uring", core::format("not allowed ({}), and this build needs none", why));
    problem("io_uring",
            core::format("not allowed ({}); allow it in the seccomp profile and the sysctl "
                         "kernel.io_uring_disabled, or build with -DTUTTI_IO_URING=OFF",
                         why));
  }

  void examine_shared_memory() {
    const std::size_t bytes = control::shared_bytes(2, os::memory_limit());
    if (!os::reserve_shared_memory(bytes)) {
      return problem("shared memory",
                     core::format("cannot reserve {} bytes: {}; allow memfd_create and raise the "
                                  "limits on memory and file size, or set TUTTI_TRANSPORT=tcp",
                                  bytes, os::describe_errno(errno)));
    }
    ok("shared memory", core::format("a link of {} KiB can be reserved", bytes >> 10U));
    if (const long scope = read_number("/proc/sys/kernel/yama/ptrace_scope"); scope != 0) {
      note("shared memory", core::format("kernel.yama.ptrace_scope is {}, so large messages may "
                                         "take a second copy; 0 allows one",
                                         scope));
    }
    std::error_code error;
    const std::uintmax_t room = std::filesystem::space("/dev/shm", error).capacity;
    if (!error && room <= std::uintmax_t{64} << 20U) {
      note("shared memory",
           core::format(
               "/dev/shm has {} MiB. tutti needs none, but NCCL may; give Docker --shm-size=1g",
               room >> 20U));
    }
  }

  void examine_limits(int ranks) {
    // The store's link to each rank, a data link to each, and some for the program.
    const std::size_t wanted = (2 * static_cast<std::size_t>(ranks)) + 64;
    const std::size_t descriptors = os::descriptor_limit();
    const std::size_t memory = os::memory_limit();
    const long queue = read_number("/proc/sys/net/core/somaxconn");
    ok("limits",
       core::format("{} processors, {} descriptors, {} memory, {} connections in a queue",
                    os::allowed_cpus().size(), descriptors,
                    memory >> 50U != 0 ? "no limit on" : core::format("{} MiB of", memory >> 20U),
                    queue));
    if (descriptors < wanted) {
      problem("limits",
              core::format(
                  "{} descriptors are too few for {} ranks; raise the limit with `ulimit -n {}`",
                  descriptors, ranks, wanted));
    }
    if (queue != 0 && queue < ranks) {
      note("limits", core::format("ranks that find the queue full try again, which slows a join; "
                                  "raise the sysctl net.core.somaxconn to {}",
                                  ranks));
    }
  }

  static void examine_launcher(const LaunchConfig& config) {
    control::LauncherEnv launcher;
    std::ignore = control::find_launcher(os::read_variable, launcher);
    if (launcher.name.empty()) {
      return ok("launcher",
                "none, since no launcher's variables are set: `join` gives a world of one");
    }
    ok("launcher",
       core::format(
           "{}, since {} is set{}: rank {} of {}", launcher.name, launcher.rank.source,
           launcher.ignored_launchers.empty() ? "" : ", which beats " + launcher.ignored_launchers,
           config.rank, config.size));
    if (config.size > 1) ok("meeting", "at " + config.locator.describe());
  }

  void examine_interface(const LaunchConfig& config) {
    const StoreLocator& locator = config.locator;
    const std::vector<os::Interface> interfaces = os::list_interfaces();
    if (os::Endpoint address; config.interface) {
      const core::MaybeError fault =
          control::choose_interface(config.interface, interfaces, address);
      fault
          ? problem("interface", fault->text)
          : ok("interface", core::format("{}, since {}", address.host(), config.interface.quote()));
    } else if (config.size == 1 ||
               (config.on_one_machine && locator.kind != StoreLocator::Kind::address)) {
      ok("interface", "loopback, since the job is on one machine");
    } else if (!locator.host.empty()) {
      examine_route(config);
    } else {
      std::string all;
      for (const os::Endpoint& each : control::addresses_to_advertise(interfaces, 0))
        all += " " + each.host();
      ok("interface", "the one on the route to rank 0, which from here would post" +
                          (all.empty() ? " nothing" : all));
    }
    if (nccl::has_chosen_interface())
      ok("interface", "NCCL's is set in its environment or its files");
  }

  /// A rank listens on the address from which it reaches the store, wherever the others are.
  void examine_route(const LaunchConfig& config) {
    const StoreLocator& locator = config.locator;
    const control::StoreResolver::Result found = control::StoreResolver(config).look_at_address();
    if (found.endpoints.empty()) {
      problem(
          "interface",
          core::format("cannot look up '{}': {}; give a name that all machines know, or an address",
                       locator.host, found.problem));
      return;
    }
    const os::Endpoint& store = found.endpoints.front();
    const std::string route = os::describe_route(store);
    if (route == os::no_route) {
      problem("interface",
              core::format(
                  "there is no route to {}; give an address of rank 0 on a network that all share",
                  store.host()));
      return;
    }
    ok("interface", core::format("{}, since that is the route to {}", route, store.host()));
    const bool is_literal = control::literal_address(locator.host, 0).has_value();
    if (store.is_loopback() && !is_literal) {
      note("interface",
           core::format("'{}' means loopback here, which is right only if this is that machine; "
                        "its ranks move to a real address when others come",
                        locator.host));
    }
  }

  void examine_secret(const LaunchConfig& config) {
    if (config.secret) return ok("secret", "set");
    if (control::advertises_a_secret(config))
      return ok("secret", "rank 0 makes one, and posts it with its address");
    control::Secret secret;
    if (const core::MaybeError fault = control::find_default_secret(os::read_variable, secret))
      return problem("secret", fault->text);
    ok("secret",
       "your own; machines that do not share a home folder need copies of ~/.tutti-secret");
  }

  void self_test(const char* path, const char* how) {
    const std::string self = std::filesystem::read_symlink("/proc/self/exe");
    const Child child =
        spawn({self, "run", "-n", "2", "--", self, "doctor", "--rank-of", path}, {}, false);
    std::string output = read_errors(child);
    int status = 0;
    ::waitpid(child.pid, &status, 0);
    if (status == 0) return ok("self-test", core::format("2 ranks sum 4 MiB {}", how));
    output = core::trim(output);
    problem("self-test",
            core::format("2 ranks cannot sum {}: {}", how, output.substr(output.rfind('\n') + 1)));
  }

  int problems_ = 0;
};

}  // namespace

int examine() {
  tidy_inheritance();
  return Doctor().examine();
}

}  // namespace tutti::cli
