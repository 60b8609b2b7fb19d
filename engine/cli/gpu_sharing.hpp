#pragma once

#include <cstdint>
#include <string_view>

#include "cli/process.hpp"
#include "core/util/text.hpp"
#include "os/environment.hpp"

namespace tutti::cli {

/// NCCL refuses two ranks on one GPU unless it believes that they are on different machines. These
/// variables make it believe that, and keep its traffic on sockets unless the user chose otherwise.
/// From NCCL 2.30 on, the user can set NCCL_MULTI_RANK_GPU_ENABLE=1 instead, and the ranks then use
/// NCCL's intra-node transports.
inline Variables gpu_sharing_variables(int rank, std::uint16_t port) {
  Variables variables{{"NCCL_IB_DISABLE", "1"},
                      {"NCCL_NET_PLUGIN", "none"},
                      {"NCCL_NVLS_ENABLE", "0"},
                      {"NCCL_MNNVL_ENABLE", "0"}};
  std::erase_if(variables, [](const auto& variable) {
    return os::read_variable(variable.first.c_str()) != nullptr;
  });
  const char* const allowed = os::read_variable("NCCL_MULTI_RANK_GPU_ENABLE");
  if (allowed == nullptr || std::string_view(allowed) != "1")
    variables["NCCL_HOSTID"] = core::format("tutti-{}-{}", port, rank);
  return variables;
}

}  // namespace tutti::cli
