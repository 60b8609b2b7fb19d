#pragma once

#include <pthread.h>

namespace tutti::pytorch {

/// The process's one `State`. It is never destroyed, since threads may use it during the exit. A
/// forked child, which has none of those threads, gets a new one.
template <class State>
State& per_process() {
  static State* state = [] {
    ::pthread_atfork(nullptr, nullptr, [] { state = new State; });
    return new State;
  }();
  return *state;
}

}  // namespace tutti::pytorch
