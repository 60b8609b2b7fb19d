#include "trace/json.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <utility>

#include "core/util/text.hpp"

namespace tutti::trace {
namespace {

using Json = nlohmann::ordered_json;
constexpr const char* format_name = "tutti-dump";

std::string print(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Written by hand: a dump is made while its job recovers, and building a Json tree is ten times
// slower.
// NOLINTBEGIN(misc-no-recursion): no record holds its own type
template <class T>
void print(T& value, std::string& out) {
  const char* separator = "";
  if constexpr (std::is_same_v<T, std::string>) {
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    if (std::ranges::all_of(value, is_plain)) {
      (out += '"').append(value) += '"';
    } else {
      out += print(Json(value));
    }
  } else if constexpr (std::is_same_v<T, Id>) {
    (out += '"').append(value.to_string()) += '"';
  } else if constexpr (std::is_same_v<T, core::RankSet>) {
    std::vector<std::vector<int>> runs;
    runs.reserve(value.runs.size());
    for (const auto& run : value.runs) runs.push_back({run.first, run.end - 1});
    print(runs, out);
  } else if constexpr (Record<T>) {
    out += '{';
    each_field(value, [&](const char* name, auto& field) {
      out.append(std::exchange(separator, ",")).append("\"").append(name).append("\":");
      print(field, out);
    });
    out += '}';
  } else if constexpr (std::is_same_v<T, bool>) {
    out += value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    out += std::to_string(value);
  } else {
    out += '[';
    for (auto& element : value) print(element, out += std::exchange(separator, ","));
    out += ']';
  }
}

void require(bool condition, const char* name) {
  if (!condition) throw std::invalid_argument(core::format("its `{}` is missing or wrong", name));
}

template <class T>
void read(const Json& json, const char* name, T& value) {
  if constexpr (std::is_same_v<T, Id>) {
    require(json.is_string(), name);
    const auto& digits = json.get_ref<const std::string&>();
    const char* const end = digits.data() + digits.size();
    const auto parsed = std::from_chars(digits.data(), end, value.value, 16);
    require(parsed.ec == std::errc() && parsed.ptr == end, name);
  } else if constexpr (std::is_same_v<T, core::RankSet>) {
    std::vector<std::vector<std::int32_t>> runs;
    read(json, name, runs);
    for (const auto& run : runs) {
      require(run.size() == 2 && run[1] < core::max_ranks, name);
      value.runs.push_back({run[0], run[1] + 1});
    }
  } else if constexpr (Record<T>) {
    each_field(value, [&](const char* key, auto& field) {
      require(json.contains(key), key);
      read(json[key], key, field);
    });
  } else if constexpr (requires { value.emplace_back(); }) {
    require(json.is_array(), name);
    for (const Json& element : json) read(element, name, value.emplace_back());
  } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, bool>) {
    require(std::is_same_v<T, bool> ? json.is_boolean() : json.is_string(), name);
    json.get_to(value);
  } else {
    require(json.is_number_unsigned()
                ? std::in_range<T>(json.get<std::uint64_t>())
                : json.is_number_integer() && std::in_range<T>(json.get<std::int64_t>()),
            name);
    json.get_to(value);
  }
}
// NOLINTEND(misc-no-recursion)

/// Assigns overlapping works to different tracks, as the Trace Event Format requires.
class Tracks {
 public:
  std::size_t place(std::int64_t start, std::int64_t end) {
    const auto free =
        std::ranges::find_if(ends_, [&](std::int64_t taken) { return taken <= start; });
    const auto track = static_cast<std::size_t>(free - ends_.begin());
    (free == ends_.end() ? ends_.emplace_back() : *free) = end;
    return track;
  }

 private:
  std::vector<std::int64_t> ends_;
};

}  // namespace

std::string write_dump(Snapshot snapshot) {
  std::string body;
  print(snapshot, body);
  return core::format("{}{}{}{},{}\n", R"({"format":")", format_name, R"(","version":)",
                      dump_version, std::string_view(body).substr(1));
}

std::variant<Snapshot, std::string> read_dump(std::string_view text) {
  const auto shallow = [](int depth, Json::parse_event_t, Json&) {
    if (depth > 16) throw std::invalid_argument("it is not a dump of tutti's");
    return true;
  };
  try {
    const Json json = Json::parse(text, shallow);
    if (!json.contains("format") || json["format"] != format_name) {
      return "it is not a dump of tutti's";
    }
    int version = 0;
    read(json.value("version", Json()), "version", version);
    if (version != dump_version) {
      return core::format(
          "it has format version {}, and this tutti reads {}; use the release that wrote it, or a "
          "newer one",
          version, dump_version);
    }
    Snapshot snapshot;
    read(json, "dump", snapshot);
    if (!is_valid(snapshot)) return "a rank or a time in it is out of range";
    return snapshot;
  } catch (const Json::parse_error& error) {
    if (error.byte > text.size()) return "it is cut off";
    return core::format("it is not JSON, from byte {} on", error.byte);
  } catch (const Json::exception&) {
    return "a number in it is out of range";
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

void write_timeline(const JobSnapshot& job_snapshot, std::ostream& out) {
  std::int64_t origin = INT64_MAX;
  for (const auto& [rank, own] : job_snapshot.snapshots)
    origin = std::min(origin, own.origin_unix_ns);
  const auto microseconds = [](std::int64_t ns) { return static_cast<double>(ns) / 1e3; };
  const char* separator = "\n";
  const auto emit = [&](const Json& event) {
    out << std::exchange(separator, ",\n") << print(event);
  };

  out << timeline_start;
  for (const auto& [rank, own] : job_snapshot.snapshots) {
    // Perfetto takes process and thread 0 for the kernel's idle task.
    const int process = rank + 1;
    const std::int64_t shift = own.origin_unix_ns - origin;
    emit({{"name", "process_name"},
          {"ph", "M"},
          {"pid", process},
          {"args", {{"name", own.process}}}});
    Tracks tracks;
    for (Entry entry : own.entries) {
      std::string details;
      print(entry, details);
      const std::int64_t end =
          std::max(entry.start_ns, entry.state == state::pending ? own.now_ns : entry.end_ns);
      emit({{"name", own.title(entry)},
            {"cat", entry.state},
            {"ph", "X"},
            {"pid", process},
            {"tid", tracks.place(entry.start_ns, end) + 1},
            {"ts", microseconds(shift + entry.start_ns)},
            {"dur", microseconds(end - entry.start_ns)},
            {"args", Json::parse(details)}});
    }
    emit({{"name", own.reason},
          {"ph", "i"},
          {"s", "p"},
          {"pid", process},
          {"tid", 1},
          {"ts", microseconds(shift + own.now_ns)}});
  }
  out << "\n]}\n";
}

}  // namespace tutti::trace
