# What the drivers of the peers share with tutti-bench.
add_library(bench_operations STATIC operation.cpp pattern.cpp)
target_link_libraries(bench_operations PUBLIC tutti tutti_internals)

set(coroutines cycles.cpp deadlines.cpp endurance.cpp faults.cpp idle.cpp join.cpp memory_fit.cpp plans.cpp
               scaling.cpp bench_context.cpp
               store.cpp workload.cpp sweep.cpp threads.cpp timing.cpp waiting.cpp)
add_executable(tutti-bench ${coroutines} catalog.cpp flags.cpp main.cpp report.cpp table.cpp)
target_link_libraries(tutti-bench PRIVATE bench_operations tutti_cli CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(tutti-bench PROPERTIES UNITY_BUILD ${TUTTI_UNITY} UNITY_BUILD_MODE GROUP)
set_source_files_properties(${coroutines} PROPERTIES UNITY_GROUP coroutines)
# They are slow to optimise, and are not what is timed.
set_source_files_properties(flags.cpp report.cpp PROPERTIES COMPILE_OPTIONS -O1)
if(TUTTI_HAS_CUDA)
  target_sources(tutti-bench PRIVATE gpu.cpp raw_nccl.cpp)
  target_link_libraries(tutti-bench PRIVATE tutti_vendor_headers tutti_cuda_runtime)
else()
  target_sources(tutti-bench PRIVATE no_gpu.cpp)
endif()
add_subdirectory(peers)
