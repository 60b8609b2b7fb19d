#pragma once

#include <climits>
#include <cstddef>

#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

/// The layout of NCCL 2.32's ncclConfig_t. An older NCCL reads only the fields that it knows.
struct Configuration {
  static constexpr int unset = INT_MIN;

  std::size_t size = sizeof(Configuration);
  unsigned magic = 0xcafebeef;
  unsigned version = 23200;
  int blocking = unset;
  int cga_cluster_size = unset;
  int min_ctas = unset;
  int max_ctas = unset;
  const char* net_name = nullptr;
  int split_share = unset;
  int traffic_class = unset;
  const char* name = nullptr;
  int collnet_enable = unset;
  int cta_policy = unset;
  int shrink_share = unset;
  int nvls_ctas = unset;
  int channels_per_net_peer = unset;
  int nvlink_centric_scheduling = unset;
  int graph_usage_mode = unset;
  int rma_contexts = unset;
  int max_p2p_peers = unset;
  int graph_stream_ordering = unset;
  int launch_order_implicit = unset;
  int rma_signals = unset;
  int rma_eager_init = unset;
  int host_cft_mode = unset;
  int nvls_host_mode = unset;
};

/// The layout of NCCL 2.32's ncclCollConfig_t.
struct CallConfiguration {
  std::size_t size = sizeof(CallConfiguration);
  unsigned magic = Configuration{}.magic;
  unsigned version = Configuration{}.version;
  void* extensions = nullptr;
  int min_ctas = Configuration::unset;
  int max_ctas = Configuration::unset;
  int nvls_ctas = Configuration::unset;
  int cga_cluster_size = Configuration::unset;
  const char* algorithms = nullptr;
  int forces_algorithms = 1;
  int cta_policy = Configuration::unset;
  std::uint64_t profiler_tag = 0;
  void* launch_event = nullptr;
};

inline Configuration configuration(bool blocking, const CommSettings& settings) {
  Configuration config{.blocking = blocking ? 1 : 0,
                       .split_share = settings.shares && !blocking ? 1 : 0,
                       .name = settings.name};
  if (settings.ctas) {
    config.min_ctas = settings.ctas->front();
    config.max_ctas = settings.ctas->back();
  }
  if (settings.orders_launches) config.launch_order_implicit = 1;
  return config;
}

}  // namespace tutti::nccl
