#pragma once

// What the adapter asks of Python during a call. Torch has released the GIL by then.

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <string>
#include <unordered_map>
#include <vector>

#include "tutti/call_site.hpp"

namespace tutti::pytorch {

/// The folders and files whose frames are not the program's own.
inline std::vector<std::string> library_paths;

/// Returns a lasting copy of a code object's file name, or null if the file is a library's.
inline const char* program_file(PyObject* name) {
  static auto& known = *new std::unordered_map<PyObject*, const char*>;
  if (const auto found = known.find(name); found != known.end()) return found->second;
  const auto text = pybind11::handle(name).attr("encode")("utf-8", "replace").cast<std::string>();
  const bool is_library =
      std::ranges::any_of(library_paths, [&](const auto& path) { return text.starts_with(path); });
  Py_INCREF(name);
  return known[name] = is_library ? nullptr : ::strdup(text.c_str());
}

inline CallSite python_call_site() {
  const CallSite unknown("a thread of torch", 0);
  if (PyGILState_GetThisThreadState() == nullptr) return unknown;
  const pybind11::gil_scoped_acquire gil;
  auto frame = pybind11::reinterpret_borrow<pybind11::object>(
      reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame) {
    auto* const raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    PyCodeObject* const code = PyFrame_GetCode(raw);
    Py_DECREF(code);  // The frame keeps it.
    if (const char* const file = program_file(code->co_filename))
      return {file, static_cast<std::uint32_t>(PyFrame_GetLineNumber(raw))};
    frame = pybind11::reinterpret_steal<pybind11::object>(
        reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  return unknown;
}

/// Python handles signals only on its main thread.
inline void check_python_signals() {
  if (::gettid() != ::getpid()) return;
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

/// The ids of the daemon threads. It is set once, when the exit begins.
inline std::atomic<const std::vector<pid_t>*> daemons_at_exit = nullptr;

/// The exit ends a daemon thread's wait. Python kills a thread that takes the GIL by then, which
/// inside torch's bindings aborts the process. So the thread goes on waiting, as Python expects.
inline void park_if_daemon_at_exit() {
  const std::vector<pid_t>* const daemons = daemons_at_exit;
  while (daemons != nullptr && std::ranges::count(*daemons, ::gettid()) != 0) ::pause();
}

}  // namespace tutti::pytorch
