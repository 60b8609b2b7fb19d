#pragma once

namespace tutti::control {

inline constexpr int exit_failed = 1;
/// Another rank's failure stopped this one. The launcher looks past it for the first cause.
inline constexpr int exit_peer_failed = 69;
/// `EngineOptions::exit_when_stuck` ended the process.
inline constexpr int exit_stuck = 70;

}  // namespace tutti::control
