#pragma once

// What the examples in the docs take for granted. A whole program is compiled inside a namespace,
// so every header that it includes must be included here first.

#include <tutti/testing.hpp>
#include <tutti/tutti.hpp>

#include <cuda_runtime_api.h>
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <chrono>
#include <coroutine>
#include <csignal>
#include <cstdint>
#include <exception>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <vector>

#ifdef TUTTI_BOOST_ASIO
namespace asio = boost::asio;
#endif
using namespace std::chrono_literals;

extern tutti::Engine engine;
extern tutti::Group world;
extern cudaStream_t stream;
extern float* gradients;
extern std::size_t count;
extern std::size_t bucket;
extern std::size_t bytes;
extern float* logits;
extern float* pinned;
extern std::vector<tutti::Buffer> buckets;
extern cudaGraph_t graph;
extern cudaGraphExec_t executable;
extern asio::io_context context;

int library_all_reduce(float* values, std::size_t count, ncclComm* comm, cudaStream_t on);
void launch_layer(float* values, cudaStream_t on);
asio::awaitable<void> train(tutti::Group group);
