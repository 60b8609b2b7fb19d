// An MPI program that makes a tutti job of each of its two halves, with the ranks in reverse.

#include <tutti/tutti.hpp>

#include <mpi.h>

#include <array>
#include <cstdio>

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int outer = 0;
  int rank = 0;
  int size = 0;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_rank(MPI_COMM_WORLD, &outer);
  MPI_Comm_split(MPI_COMM_WORLD, outer % 2, -outer, &half);
  MPI_Comm_rank(half, &rank);
  MPI_Comm_size(half, &size);

  const auto gather = [&](std::span<const std::byte> mine, std::span<std::byte> all) {
    const auto count = static_cast<int>(mine.size());
    MPI_Allgather(mine.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, half);
  };
  tutti::Engine engine(tutti::own_thread);
  const tutti::Group group = engine.join({.rank = rank, .size = size, .all_gather = gather}).sync();
  std::array sum{outer};
  group.all_reduce(sum).sync();
  std::printf("MPI rank %d is rank %d of %d, and its half sums to %d\n", outer, group.rank(),
              group.size(), sum[0]);
  engine.shutdown(std::chrono::seconds(10)).sync();
  MPI_Finalize();
  return 0;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
