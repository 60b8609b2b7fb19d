#pragma once

// CUDA's driver and NCCL are loaded at run time. So a program links neither, runs its host side on
// a machine without them, and uses the NCCL that it finds there.

#include <cuda.h>
#include <nccl.h>

#include <string>

// cuda.h turns some of these names into versioned ones, here and wherever they are used.
#define TUTTI_CUDA_FUNCTIONS(X)        \
  X(cuInit)                            \
  X(cuGetErrorName)                    \
  X(cuGetErrorString)                  \
  X(cuDriverGetVersion)                \
  X(cuDeviceGetName)                   \
  X(cuDeviceTotalMem)                  \
  X(cuMemcpy)                          \
  X(cuDeviceGet)                       \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceGetCount)                  \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDevicePrimaryCtxRelease)         \
  X(cuCtxGetCurrent)                   \
  X(cuCtxSetCurrent)                   \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuStreamCreateWithPriority)        \
  X(cuStreamDestroy)                   \
  X(cuStreamIsCapturing)               \
  X(cuStreamWaitEvent)                 \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventQuery)                      \
  X(cuCtxSynchronize)                  \
  X(cuPointerGetAttributes)            \
  X(cuMemAlloc)                        \
  X(cuMemFree)                         \
  X(cuMemAllocAsync)                   \
  X(cuMemFreeAsync)                    \
  X(cuMemcpyDtoDAsync)                 \
  X(cuMemcpyHtoDAsync)                 \
  X(cuMemcpyDtoHAsync)                 \
  X(cuMemGetAddressRange)              \
  X(cuMemRetainAllocationHandle)       \
  X(cuMemRelease)                      \
  X(cuMemMap)                          \
  X(cuMemUnmap)                        \
  X(cuMemGetAccess)                    \
  X(cuMemSetAccess)                    \
  X(cuModuleLoadData)                  \
  X(cuModuleUnload)                    \
  X(cuModuleGetFunction)               \
  X(cuLaunchKernel)                    \
  X(cuStreamBeginCapture)              \
  X(cuStreamEndCapture)                \
  X(cuUserObjectCreate)                \
  X(cuUserObjectRelease)               \
  X(cuGraphRetainUserObject)           \
  X(cuGraphInstantiateWithFlags)       \
  X(cuGraphLaunch)                     \
  X(cuDeviceGraphMemTrim)              \
  X(cuGraphDestroy)                    \
  X(cuGraphExecDestroy)

#define TUTTI_NCCL_FUNCTIONS(X) \
  X(ncclGetVersion)             \
  X(ncclGetErrorString)         \
  X(ncclGetLastError)           \
  X(ncclGetUniqueId)            \
  X(ncclCommInitRankConfig)     \
  X(ncclCommSplit)              \
  X(ncclCommGetAsyncError)      \
  X(ncclCommFinalize)           \
  X(ncclCommDestroy)            \
  X(ncclCommAbort)              \
  X(ncclCommRegister)           \
  X(ncclCommDeregister)         \
  X(ncclCommWindowRegister)     \
  X(ncclCommWindowDeregister)   \
  X(ncclMemAlloc)               \
  X(ncclMemFree)                \
  X(ncclRedOpCreatePreMulSum)   \
  X(ncclRedOpDestroy)           \
  X(ncclGroupStart)             \
  X(ncclGroupEnd)               \
  X(ncclAllReduce)              \
  X(ncclBroadcast)              \
  X(ncclReduce)                 \
  X(ncclAllGather)              \
  X(ncclReduceScatter)          \
  X(ncclSend)                   \
  X(ncclRecv)

namespace tutti::nccl {

struct Libraries {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define TUTTI_DECLARE(name) decltype(&::name) name = nullptr;
  TUTTI_CUDA_FUNCTIONS(TUTTI_DECLARE)
  TUTTI_NCCL_FUNCTIONS(TUTTI_DECLARE)
#undef TUTTI_DECLARE
  /// cuStreamGetCaptureInfo, in the form that the drivers of CUDA 12 and 13 both have.
  CUresult (*capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                           const CUgraphNode**, std::size_t*) = nullptr;
  /// ncclReduceScatterConfig, where NCCL has that.
  ncclResult_t (*configured_reduce_scatter)(const void*, void*, std::size_t, ncclDataType_t,
                                            ncclRedOp_t, ncclComm_t, CUstream,
                                            const void*) = nullptr;
  ncclResult_t (*set_encryption)(const void*) = nullptr;  ///< Since 2.32.

  bool program_has_nccl = false;  ///< It was loaded before tutti looked for it.
  bool has_started_cuda = false;
  std::string problem;  ///< Why they cannot be used; empty if they can.
};

/// "2.28.9", from what ncclGetVersion gives.
std::string version_name(int code);
/// Takes NCCL's functions from a library that is open. Returns why it cannot be used, or nothing.
std::string find_nccl(void* library, Libraries& out);

/// Loads them on the first call, for the life of the process.
const Libraries& libraries();

}  // namespace tutti::nccl
