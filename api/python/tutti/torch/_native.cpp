// The adapter as a Python module. _build.py compiles this against the installed torch.

#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include <cstdlib>
#include <numeric>

#include "_hooks.hpp"
#include "tutti/torch/adapter.cpp"

namespace tutti::pytorch {
namespace {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;
using Milliseconds = std::chrono::milliseconds;

py::object to_python(const Error& error) {
  if (!error) return py::none();
  const py::object text =
      py::bytes(BackendError(error).what_without_backtrace()).attr("decode")("utf-8", "replace");
  py::object raised = py::module_::import("torch.distributed").attr("DistBackendError")(text);
  raised.attr("code") = error.code().message();
  raised.attr("culprits") = std::vector(error.culprits().begin(), error.culprits().end());
  return raised;
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const BackendError& failure) {
    const py::object raised = to_python(failure.error());
    py::set_error(py::type::handle_of(raised), raised);
  }
}

/// The first failure in this process's groups, and whether another rank or the network caused it.
std::pair<Error, bool> first_failure() {
  for (const std::shared_ptr<Groups>& groups : Groups::all()) {
    if (Error error = groups->error()) return {error, groups->is_recoverable()};
  }
  return {};
}

/// Replaces the exit code `from`, after Python has finished.
void replace_exit_code(int from, int to) {
  const auto replace = [](int status, void* argument) {
    const std::unique_ptr<std::array<int, 3>> asked(static_cast<std::array<int, 3>*>(argument));
    const auto [pid, from, to] = *asked;
    if (status != from || pid != ::getpid()) return;
    std::fflush(nullptr);
    std::_Exit(to);
  };
  ::on_exit(replace, new std::array{::getpid(), from, to});
}

void bind_job(py::module_& module) {
  py::class_<Group>(module, "Job")
      .def_property_readonly("rank", &Group::rank)
      .def_property_readonly("size", &Group::size)
      .def("world_rank", &Group::world_rank)
      .def("replacements_waiting", &Group::replacements_waiting, WithoutGil())
      .def("is_recoverable", [](const Group& job) { return job.error().recoverable(); })
      .def(
          "recover",
          [](const Group& job, Milliseconds window, std::optional<int> min_ranks,
             Milliseconds timeout) {
            return result_of(job.recover(
                {.window = window, .min_ranks = min_ranks, .timeout = window + timeout}));
          },
          WithoutGil())
      .def(
          "broadcast",
          [](const Group& job, std::string text, Milliseconds timeout) {
            block_on(
                job.broadcast(resizable(text), 0, {.timeout = timeout, .label = "torch's store"}));
            return text;
          },
          WithoutGil())
      // A subgroup, so that the job outlives destroy_process_group.
      .def(
          "make_backend",
          [](const Group& job, Milliseconds timeout) {
            std::vector<int> all(static_cast<std::size_t>(job.size()));
            std::iota(all.begin(), all.end(), 0);
            return c10::make_intrusive<Backend>(
                result_of(job.subgroup(all, {.name = "world", .op_timeout = timeout},
                                       python_call_site())),
                timeout);
          },
          WithoutGil());
  module.def(
      "join_launcher",
      [](Milliseconds timeout) { return result_of(engine_for().join({.timeout = timeout})); },
      WithoutGil());
}

void bind_backend(py::module_& module) {
  const py::object base = py::module_::import("torch._C._distributed_c10d").attr("Backend");
  py::class_<Backend, c10::intrusive_ptr<Backend>>(module, "Backend", base)
      .def("subgroup", &Backend::subgroup, WithoutGil())
      .def_property_readonly("job", [](const Backend& backend) { return backend.group(); })
      .def_property_readonly("timeout", &Backend::timeout)
      // Torch expects these two of a backend that can split.
      .def_property_readonly("options", [](const Backend&) { return py::none(); })
      .def("perform_nocolor_split", [](const Backend&, const py::object&) {});
  module.def(
      "join_store",
      [](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size, Milliseconds timeout,
         const std::string& name, std::vector<int> world_ranks) {
        return c10::make_intrusive<Backend>(join(*store, rank, size, timeout, name), timeout, name,
                                            std::move(world_ranks));
      },
      WithoutGil());
#ifdef C10D_BACKEND_HAS_RECONFIGURE
  module.def("make_reconfigurable",
             [](c10::intrusive_ptr<c10d::Store> store, int rank, int size, Milliseconds timeout) {
               return c10::make_intrusive<Backend>(std::move(store), rank, size, timeout);
             });
#endif
}

void bind_process(py::module_& module) {
  module.def("skip_frames_in",
             [](std::vector<std::string> paths) { library_paths = std::move(paths); });
  module.def("error", [] { return to_python(first_failure().first); });
  module.def("is_recoverable", [] { return first_failure().second; });
  module.def(
      "flush",
      [] {
        for (const std::shared_ptr<Groups>& groups : Groups::all()) groups->flush(no_deadline);
        Operation::reap_all();
      },
      WithoutGil());
  module.def(
      "abort_groups",
      [](const std::string& reason) {
        for (const std::shared_ptr<Groups>& groups : Groups::all()) groups->abort(reason);
      },
      WithoutGil());
  module.def("abort", [](const std::string& reason) { abort_engines(reason); }, WithoutGil());
  module.def(
      "shut_down",
      [](Milliseconds timeout, std::vector<pid_t> daemons) {
        daemons_at_exit = new std::vector(std::move(daemons));
        shut_down_engines(timeout);
      },
      WithoutGil());
  module.def("replace_exit_code", replace_exit_code);
}

}  // namespace
}  // namespace tutti::pytorch

PYBIND11_MODULE(_native, module) {
  namespace own = tutti::pytorch;
  own::hooks() = {own::python_call_site, own::check_python_signals, own::park_if_daemon_at_exit};
  pybind11::register_exception_translator(own::translate);
  own::bind_job(module);
  own::bind_backend(module);
  own::bind_process(module);
}
