// A sum of the ranks' tensors, from a libtorch program.

#include <ATen/ATen.h>

#include <iostream>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

// One source file of the program includes this, and any other <tutti/torch/backend.hpp>.
#include <tutti/torch/adapter.cpp>

int main() try {
  const tutti::Group world = tutti::pytorch::engine_for().join().sync();
  const auto backend = c10::make_intrusive<tutti::pytorch::Backend>(world);
  const auto group = c10::make_intrusive<c10d::ProcessGroup>(c10::make_intrusive<c10d::HashStore>(),
                                                             world.rank(), world.size());
  group->setDefaultBackend(c10d::ProcessGroup::CUSTOM);
  for (const c10::DeviceType device : {at::kCPU, at::kCUDA})
    group->setBackend(device, c10d::ProcessGroup::CUSTOM, backend);

  std::vector tensors{at::full({4}, world.rank() + 1)};
  group->allreduce(tensors)->wait();
  std::cout << "rank " << world.rank() << " has " << tensors[0][0].item<int>() << '\n';
  tutti::pytorch::shut_down_engines(std::chrono::seconds(30));
} catch (const std::exception& error) {
  tutti::pytorch::abort_engines(error.what());
  std::cerr << error.what() << '\n';
  return 1;
}
