#include <map>
#include <sstream>

#include "bench/numbers.hpp"
#include "control/launch/launch_config.hpp"
#include "control/launch/slurm.hpp"
#include "control/protocol/peer_table.hpp"
#include "fuzz/targets.hpp"
#include "support/folder.hpp"
#include "trace/diagnosis/diagnosis.hpp"
#include "trace/diagnosis/status_table.hpp"
#include "trace/json.hpp"

namespace fuzz {
namespace {

namespace control = tutti::control;
namespace trace = tutti::trace;

/// A line for each, as NAME=value.
bool read_variables(std::string_view input) {
  std::map<std::string, std::string> variables;
  std::istringstream lines{std::string(input)};
  for (std::string name; std::getline(lines, name, '=');) std::getline(lines, variables[name]);
  variables.erase("TUTTI_SECRET_FILE");
  const auto found = control::find_launch_config({}, [&](const char* name) {
    return variables.contains(name) ? variables[name].c_str() : nullptr;
  });
  if (const auto* cause = std::get_if<tutti::core::ErrorInfo>(&found)) {
    require(cause->text.size() < 1000 && cause->text.find("; ") != std::string::npos,
            "a refusal is short, and has a remedy");
    return false;
  }
  const auto& place = std::get<control::LaunchConfig>(found);
  const control::StoreLocator& locator = place.locator;
  require(place.rank >= 0 && place.rank < place.size && place.size <= control::max_world_size,
          "a rank is in its job");
  require(place.size == 1 || locator.kind != control::StoreLocator::Kind::address ||
              (!locator.host.empty() && locator.port != 0 && locator.port + locator.ports <= 65536),
          "an address is whole");
  return true;
}

bool read_slurm_list(std::string_view input) {
  const auto hosts = control::expand_hosts(input);
  const auto counts = control::expand_counts(input);
  for (const std::string& host : hosts.value_or(Inputs())) {
    require(!host.empty() && host.size() < 256 && host.find_first_of("[],") == std::string::npos,
            "a host is a plain name");
  }
  require(!hosts || std::ssize(*hosts) <= control::max_world_size, "hosts keep to their limit");
  require(!counts || std::ssize(*counts) <= control::max_world_size, "counts keep to their limit");
  return hosts || counts;
}

bool read_address(std::string_view input) {
  const auto nothing = [](const char*) { return static_cast<const char*>(nullptr); };
  const auto found = control::find_address(input, "ADDRESS", nothing);
  const auto* const locator = std::get_if<control::StoreLocator>(&found);
  if (locator == nullptr) return false;
  const std::string printed = locator->describe();
  const auto again = control::find_address(printed.substr(printed.rfind(' ')), "ADDRESS", nothing);
  const auto* const same = std::get_if<control::StoreLocator>(&again);
  require(same != nullptr && same->host == locator->host && same->port == locator->port,
          "an address reads as it prints");
  return true;
}

bool read_size(std::string_view input) {
  const auto size = bench::parse_size(input);
  require(
      !size || (*size <= std::size_t{1} << 40U && bench::parse_size(std::to_string(*size)) == size),
      "a size reads as it prints");
  return size.has_value();
}

/// All that `tutti trace` and `tutti status` do with one, beside a twin for the next rank.
void examine(trace::Snapshot snapshot) {
  trace::JobSnapshot evidence;
  evidence.add(snapshot);
  snapshot.rank ^= 1;
  evidence.add(std::move(snapshot));
  std::ostringstream out;
  out << tabulate(evidence, &evidence) << diagnose_job(evidence).cause.text
      << find_stragglers(evidence, evidence) << list_failures(evidence, true).size();
  write_timeline(evidence, out);
}

bool read_dump(std::string_view input) {
  const auto read = trace::read_dump(input);
  const auto* const snapshot = std::get_if<trace::Snapshot>(&read);
  if (snapshot == nullptr) return false;
  examine(*snapshot);
  require(trace::read_dump(trace::write_dump(*snapshot)).index() == 0,
          "a dump that opens can be written again");
  return true;
}

bool read_snapshot(std::string_view input) {
  const auto snapshot = control::decode<trace::Snapshot>(frame_of(input));
  if (snapshot) examine(*snapshot);
  return snapshot.has_value();
}

}  // namespace

std::vector<Target> text_targets() {
  const std::string dump = test::read_file(TUTTI_TEST_FILES "/dump-version-1.json");
  return {
      {"variables",
       read_variables,
       {"RANK=1\nWORLD_SIZE= "
        "4\r\nLOCAL_RANK=1\nLOCAL_WORLD_SIZE=2\nMASTER_ADDR=node1\nMASTER_PORT=29500\n"
        "TORCHELASTIC_USE_AGENT_STORE=True\nTUTTI_TRANSPORT=TCP\nTUTTI_SECRET=0123456789abcdef\n",
        "SLURM_PROCID=5\nSLURM_STEP_NUM_TASKS=7\nSLURM_STEP_TASKS_PER_NODE=2(x3),1\n"
        "SLURM_STEP_NODELIST=n[001,003-004],m7\nSLURM_JOB_ID=77\nSLURM_STEP_ID=0\n",
        "OMPI_COMM_WORLD_RANK=0\nOMPI_COMM_WORLD_SIZE=2\nOMPI_COMM_WORLD_LOCAL_SIZE=2\nPMIX_"
        "NAMESPACE=9\n",
        "PMI_RANK=1\nPMI_SIZE=2\nMPI_LOCALNRANKS=1\nTUTTI_ADDRESS=file:///shared/job\n"}},
      {"slurm-lists", read_slurm_list, {"r[1-2]n[09-10,12].x,m7", "2(x3),1"}},
      {"addresses", read_address, {" node-1.example:29500\r\n", "[fd00::1]:7"}},
      {"sizes", read_size, {"8", " 1.5 MiB\n", "1024g"}},
      {"dumps", read_dump, {dump, "\xEF\xBB\xBF" + dump + "\r\n"}},
      {"snapshots", read_snapshot, {wire(std::get<trace::Snapshot>(trace::read_dump(dump)))}}};
}

}  // namespace fuzz
