// A library that gives itself out as NCCL FAKE_VERSION. Every function of it only tells that.

#include "nccl/driver/libraries.hpp"

extern "C" int tell_version(int* code) {
  *code = FAKE_VERSION;
  return 0;
}

#define FAKE_FUNCTION(name) [[gnu::alias("tell_version")]] int fake_##name(int* code) asm(#name);
TUTTI_NCCL_FUNCTIONS(FAKE_FUNCTION)
#if FAKE_VERSION >= 23200
FAKE_FUNCTION(ncclSetEncryption)
#endif
