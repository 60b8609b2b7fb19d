// The flags of nccl-tests, with its names and defaults, and a few of tutti's own.

#include <CLI/CLI.hpp>

#include <cmath>
#include <cstdlib>

#include "catalog.hpp"
#include "cli/process.hpp"
#include "core/util/text.hpp"
#include "numbers.hpp"
#include "operation.hpp"
#include "settings.hpp"

namespace bench {
namespace {

using CLI::ValidationError;
using tutti::core::lower_case;
using tutti::core::trim;
using Words = std::vector<std::string>;

constexpr const char* of_sweeps = "Sweeps, as in nccl-tests";
constexpr const char* own_of_sweeps = "Sweeps, beyond nccl-tests";
constexpr std::size_t max_count = std::size_t{1} << 30U;

void require(bool rule, const std::string& name, const std::string& remedy) {
  if (!rule) throw ValidationError(name, remedy);
}

double to_number(const std::string& name, const std::string& given) {
  if (const std::optional<double> value = parse_number(given)) return *value;
  throw ValidationError(
      name, tutti::core::format("'{}' is not a number; give one that is not negative", given));
}

std::size_t to_whole(const std::string& name, const std::string& given, std::size_t least,
                     std::size_t most) {
  const double number = to_number(name, given);
  require(number == std::trunc(number) && number >= static_cast<double>(least) &&
              number <= static_cast<double>(most),
          name,
          tutti::core::format("{} is not supported; give a whole number from {} to {}", given,
                              least, most));
  return static_cast<std::size_t>(number);
}

std::size_t to_size(const std::string& name, const std::string& given) {
  if (const std::optional<std::size_t> size = parse_size(given)) return *size;
  throw ValidationError(
      name, tutti::core::format("'{}' is not a size; give bytes up to 1024G, such as 8, 4K or 1.5M",
                                given));
}

template <class Named>
Words names_of(const Named& named, Words more) {
  for (const auto& entry : named) more.push_back(entry.first);
  return more;
}

std::string footer() {
  std::string lines = "Other subjects:\n";
  for (const OtherSubject& each : other_subjects())
    lines += tutti::core::format("  {}: {}\n", each.name, each.help);
  return lines +
         "\nExamples:\n"
         "  tutti-bench all_reduce -b 8 -e 128M -f 2 --ranks 2\n"
         "  tutti-bench sendrecv -b 8 -e 1M -f 8 -z 2 -I 1 --raw -J results.json\n"
         "  tutti-bench faults";
}

class Flags {
 public:
  explicit Flags(Settings& settings) : s_(settings) {
    app_.footer(footer());
    app_.option_defaults()->always_capture_default()->take_last();
    app_.add_option("subject", s_.subject,
                    "One of the subjects below, or an operation: " +
                        CLI::detail::join(names_of(kinds(), {}), " "));
    add_choice("--backend", backend_, {"auto", "host", "nccl"},
               "auto takes the GPU if there is one");
    app_.add_option("--ranks", s_.ranks, "Start this many ranks on this machine")
        ->check(CLI::Range(1, 65536))
        ->default_str("");
    app_.add_option("-J,--output_file", s_.output_file, "Also write the results here, as JSON");
    app_.add_flag("--as-rank", s_.as_rank)->group("");
    app_.option_defaults()->group(of_sweeps);
    add_nccl_tests_flags();
    add_refused_flags();
    app_.option_defaults()->group(own_of_sweeps);
    add_choice("--mode", mode_, {"on", "after"}, "The stream mode on the GPU");
    add_count("--repeat", s_.repeats, 1, "Time each row this many times, and give the median");
    app_.add_flag("--raw", s_.raw, "Take turns with raw NCCL, and add its time and the ratio");
    app_.add_flag("--wide", s_.wide, "Reduce 16-bit floats as float");
    add_word(
        "--progress", "5", "Seconds between two lines of progress on standard error",
        [&](const auto& name, const auto& word) { s_.progress_seconds = to_number(name, word); });
  }

  std::optional<int> read(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      const OtherSubject* const other = settle_subject();
      settle_backend(other);
      other != nullptr ? check_other(*other) : check_sweep();
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    if (s_.as_rank) s_.ranks = 0;
    return {};
  }

 private:
  using Reader = std::function<void(const std::string& name, const std::string& word)>;

  CLI::Option* add_word(const std::string& names, const char* usual, const char* help,
                        const Reader& reader) {
    const auto read = [=](const std::string& word) {
      reader(names.substr(names.find("--")), word);
    };
    return app_.add_option_function<std::string>(names, read, help)->default_str(usual);
  }
  void add_size(const char* names, std::size_t& size, const char* usual, const char* help) {
    add_word(names, usual, help, [&size](const auto& name, const auto& word) {
      size = to_size(name, word);
    })->type_name("SIZE");
  }
  template <class Value>
  void add_whole(const char* names, Value& value, std::size_t least, std::size_t most,
                 const char* help) {
    add_word(names, tutti::core::format("{}", static_cast<std::size_t>(value)).c_str(), help,
             [=, &value](const auto& name, const auto& word) {
               value = static_cast<Value>(to_whole(name, word, least, most));
             })
        ->type_name("N");
  }
  void add_count(const char* names, std::size_t& count, std::size_t least, const char* help) {
    add_whole(names, count, least, max_count, help);
  }
  void add_choice(const char* names, std::string& word, const Words& words, const char* help) {
    app_.add_option(names, word, help)->transform(CLI::IsMember(words, CLI::ignore_case));
  }
  /// A flag of nccl-tests that may only be given its default.
  void add_refused(const char* names, const std::string& harmless, const char* why) {
    add_word(names, "", "", [=](const auto& name, const auto& word) {
      if (trim(word) != harmless)
        throw ValidationError(name, tutti::core::format("{} is not supported: {}", word, why));
    })->group("");
  }

  void add_nccl_tests_flags() {
    add_whole("-t,--nthreads", s_.threads, 1, 64, "Ranks in each process, with an engine each");
    add_whole("-g,--ngpus", s_.gpus, 1, 64, "Multiplies that. Ranks take the GPUs in turn");
    add_size("-b,--minbytes", s_.min_bytes, "32M", "The first size; K, M and G are binary");
    add_size("-e,--maxbytes", s_.max_bytes, "32M", "The largest size");
    add_size("-i,--stepbytes", s_.step_bytes, "1M", "What to add from one size to the next");
    add_count("-f,--stepfactor", s_.factor, 1, "What to multiply by instead, if above 1");
    add_choice("-o,--op", s_.op, names_of(ops(), {"all"}), "The reduction");
    add_choice("-d,--datatype", s_.type, names_of(types(), {"all"}), "The type");
    add_word("-r,--root", "0", "A rank, or all", [&](const auto& name, const auto& word) {
      s_.root.reset();
      if (lower_case(trim(word)) != "all")
        s_.root = static_cast<int>(to_whole(name, word, 0, max_count));
    });
    add_count("-n,--iters", s_.iterations, 1, "Timed iterations");
    add_count("-w,--warmup_iters", s_.warmup, 0, "Untimed ones before them");
    add_whole("-m,--agg_iters", s_.aggregated, 1, 65536,
              "Operations in an iteration, as one batch");
    add_count("-N,--run_cycles", s_.cycles, 0, "Passes over all rows; 0 for no end");
    add_count("-c,--check", s_.checks, 0, "Untimed iterations whose results are checked");
    add_whole("-a,--average", s_.average, 0, 3,
              "The time of 0: rank 0, 1: the mean rank, 2: the quickest, 3: the slowest");
    add_whole("-z,--blocking", s_.blocking, 0, 3,
              "0: pipelined, 2: each iteration awaited, 1: and a barrier, 3: and an untimed one");
    add_whole("-C,--report_cputime", s_.cpu_time, 0, 1,
              "1: give the time until the last call has returned");
    add_whole("-I,--per_iter_timing", s_.per_iteration, 0, 1,
              "1: add the spread of the iterations");
    add_count("-K,--per_iter_skip", s_.skipped, 0, "Iterations to leave out of that");
    add_whole("-S,--report_timestamps", s_.timestamps, 0, 1,
              "1: end each row with the time of day");
    add_word("-T,--timeout", "", "Each work's deadline in seconds; 0 for ten minutes",
             [&](const auto& name, const auto& word) {
               if (const double seconds = to_number(name, word); seconds != 0)
                 s_.timeout = std::chrono::duration<double>(seconds);
             });
    add_count("-G,--cudagraph", s_.graph_launches, 0,
              "Capture the iterations in a graph, and replay it this many times");
    add_whole("-R,--local_register", s_.registration, 0, 2,
              "1: use registered memory, 2: symmetric memory");
    add_whole("-y,--stream_null", s_.null_stream, 0, 1, "1: use CUDA's default stream");
    add_count("-u,--unalign", s_.skew, 0, "Elements by which to misalign the buffers");
  }

  void add_refused_flags() {
    const char* const no_device_api = "tutti does not use NCCL's device API";
    add_refused("-p,--parallel_init", "0", "each rank joins on its own thread anyway");
    add_refused("-D,--device_implementation", "0", no_device_api);
    add_refused("-V,--device_cta_count", "16", no_device_api);
    add_refused("-x,--cta_policy", "0", "set NCCL_CTA_POLICY instead");
    add_refused("-M,--memory", "0", "`tutti-bench cycles` measures memory");
  }

  /// Returns null for a sweep.
  const OtherSubject* settle_subject() {
    std::string& subject = s_.subject = lower_case(trim(s_.subject));
    std::ranges::replace(subject, '-', '_');
    if (subject.ends_with("_perf")) subject.resize(subject.rfind('_'));
    const OtherSubject* const other = find_other_subject(subject);
    if (other != nullptr || kinds().contains(subject)) return other;
    Words all = names_of(kinds(), {});
    for (const OtherSubject& each : other_subjects()) all.emplace_back(each.name);
    throw ValidationError(tutti::core::format("'{}' is not supported; give one of: {}", subject,
                                              CLI::detail::join(all, " ")));
  }

  void settle_backend(const OtherSubject* other) {
    const bool needs_host =
        other != nullptr ? other->backend == Backend::host : s_.subject == "barrier";
    const bool needs_gpu = other != nullptr && other->backend == Backend::nccl;
    const bool gpu =
        backend_ == "nccl" || (backend_ == "auto" && !needs_host && tutti::cli::count_gpus() > 0);
    require(gpu || !needs_gpu, s_.subject, "it needs a GPU");
    require(!gpu || !needs_host, s_.subject, "it runs on the host; use --backend host");
    s_.backend = gpu ? Backend::nccl : Backend::host;
    s_.mode = mode_ == "on" ? Mode::on : Mode::after;
  }

  [[nodiscard]] bool given(const char* name) const { return app_.count(name) != 0; }

  void check_other(const OtherSubject& subject) {
    for (const CLI::Option* option : app_.get_options()) {
      const bool of_a_sweep =
          option->get_group() == of_sweeps || option->get_group() == own_of_sweeps;
      const auto names_it = [&](const std::string& name) { return option->check_name(name); };
      if (of_a_sweep && option->count() != 0 && std::ranges::none_of(subject.flags, names_it)) {
        throw ValidationError(
            option->get_name(),
            tutti::core::format("`{}` does not take it; leave it out", s_.subject));
      }
    }
    if (!given("-b")) s_.min_bytes = 256;
    if (!given("-m")) s_.aggregated = 64;
    if (!given("-n")) s_.iterations = 200;
  }

  void check_sweep() {
    if (!given("-e")) s_.max_bytes = std::max(s_.max_bytes, s_.min_bytes);
    if (!given("-b")) s_.min_bytes = std::min(s_.min_bytes, s_.max_bytes);
    const Kind kind = kinds().at(s_.subject);
    const bool gpu = s_.backend == Backend::nccl;
    const bool graph = s_.graph_launches != 0;
    require(s_.min_bytes <= s_.max_bytes, "--minbytes",
            tutti::core::format("{} is above --maxbytes {}", s_.min_bytes, s_.max_bytes));
    require(s_.step_bytes != 0, "--stepbytes", "give at least 1");
    require(s_.skipped < s_.iterations, "--per_iter_skip",
            tutti::core::format("give fewer than the {} iterations", s_.iterations));
    for (const auto& [name, used] : {std::pair{"--cudagraph", graph},
                                     {"--local_register", s_.registration != Registration::none},
                                     {"--stream_null", s_.null_stream},
                                     {"--raw", s_.raw},
                                     {"--mode", given("--mode")}}) {
      require(gpu || !used, name, "it needs a GPU, and the backend is host");
    }
    require(!graph || (s_.mode == Mode::on && !s_.null_stream), "--cudagraph",
            "a capture needs `on` mode and a stream of its own; leave out --mode and -y");
    require(!graph || !s_.per_iteration, "--per_iter_timing",
            "iterations in a graph cannot be timed; leave out -G");
    const bool beyond_raw =
        s_.wide || s_.op == "mulsum" || s_.op == "all" || kind == Kind::reduce_scatter_v;
    require(!s_.raw || !beyond_raw, "--raw",
            "the baseline lacks --wide, mulsum and reduce_scatter_v");
    // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
    for (const char* name : {"NCCL_TESTS_SPLIT", "NCCL_TESTS_SPLIT_MASK"}) {
      require(std::getenv(name) == nullptr, name,
              "it is not supported; unset it, and start a job for each group");
    }
    if (const char* least = std::getenv("NCCL_TESTS_MIN_BW"))
      s_.min_bandwidth = to_number("NCCL_TESTS_MIN_BW", least);
    // NOLINTEND(concurrency-mt-unsafe)
  }

  Settings& s_;
  CLI::App app_{"Times tutti's operations and checks their results, as nccl-tests does NCCL's.",
                "tutti-bench"};
  std::string backend_ = "auto";
  std::string mode_ = "on";
};

}  // namespace

std::optional<int> read_flags(int argc, char** argv, Settings& settings) {
  settings.command = "tutti-bench";
  for (const std::string_view word : std::span(argv + 1, argv + argc)) {
    if (word != "--as-rank") settings.command += tutti::core::format(" {}", word);
  }
  return Flags(settings).read(argc, argv);
}

}  // namespace bench
