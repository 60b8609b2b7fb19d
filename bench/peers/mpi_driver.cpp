// mpi-driver blocking|nonblocking [--barriers] OPERATION in-place|out-of-place BYTES...

#include <mpi.h>

#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string_view>

#include "trial.hpp"

namespace {

using bench::Kind;

void call(bench::Trial& trial, bool blocking) {
  const bench::Operation& operation = trial.operation;
  float* const out = trial.out();
  const void* const in = trial.in() == out ? MPI_IN_PLACE : trial.in();
  const int count = static_cast<int>(operation.block);
  MPI_Comm all = MPI_COMM_WORLD;
  MPI_Datatype type = MPI_FLOAT;
  if (!blocking) {
    MPI_Request request{};
    MPI_Iallreduce(in, out, count, type, MPI_SUM, all, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return;
  }
  switch (operation.kind) {
    case Kind::all_reduce: MPI_Allreduce(in, out, count, type, MPI_SUM, all); break;
    case Kind::broadcast: MPI_Bcast(out, count, type, 0, all); break;
    case Kind::all_gather: MPI_Allgather(in, count, type, out, count, type, all); break;
    case Kind::reduce_scatter: MPI_Reduce_scatter_block(in, out, count, type, MPI_SUM, all); break;
    case Kind::all_to_all: MPI_Alltoall(in, count, type, out, count, type, all); break;
    case Kind::sendrecv:
      MPI_Sendrecv(in, count, type, operation.next(), 0, out, count, type, operation.previous(), 0,
                   all, MPI_STATUS_IGNORE);
      break;
    default: throw std::invalid_argument("this operation has no MPI form here");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  const std::span words(argv, static_cast<std::size_t>(argc));
  const bench::Request request(words.subspan(words.size() > 1 ? 2 : 1));
  const bool blocking = std::string_view(words[1]) == "blocking";
  if (!blocking && request.kind != Kind::all_reduce) {
    throw std::invalid_argument("only all_reduce has a nonblocking form here");
  }
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (const std::size_t bytes : request.sizes) {
    bench::Trial trial(request, bytes, rank, size);
    while (trial.prepare()) {
      MPI_Barrier(MPI_COMM_WORLD);
      for (trial.start(); trial.again();) {
        if (request.barriers) {
          trial.pause();
          MPI_Barrier(MPI_COMM_WORLD);
          trial.resume();
        }
        call(trial, blocking);
      }
      MPI_Allreduce(MPI_IN_PLACE, trial.outcome.data(), static_cast<int>(trial.outcome.size()),
                    MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    trial.report();
  }
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "mpi-driver: %s\n", error.what());
  return 1;
}
