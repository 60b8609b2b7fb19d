if(TUTTI_SANITIZE)
  add_compile_definitions(TUTTI_SANITIZED)
endif()

add_library(test_support STATIC
  support/clocks.cpp support/fake_cuda.cpp support/fake_driver.cpp support/fake_gpu.cpp support/fake_graphs.cpp
  support/fake_machine.cpp support/fake_nccl.cpp support/main.cpp support/real_gpu.cpp support/reference.cpp
  support/spmd.cpp)
# The reference takes most of the conformance suite's time, and is not what is being tested.
set_source_files_properties(support/reference.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
target_compile_options(test_support PRIVATE -O1)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22)
  # There doctest names a test by its line, and files that are compiled together would clash.
  target_compile_definitions(test_support PUBLIC DOCTEST_COUNTER=__COUNTER__)
  target_compile_options(test_support PUBLIC -Wno-c2y-extensions)
endif()
target_link_libraries(test_support PUBLIC tutti tutti_internals doctest::doctest)
if(TUTTI_HAS_CUDA)
  target_link_libraries(test_support PRIVATE tutti_cuda_runtime tutti_vendor_headers)
endif()

# The tests are mostly coroutines, which take far longer to optimise than to run.
if(NOT TUTTI_SANITIZE)
  add_compile_options(-O1)
endif()

add_executable(spmd-tests
  spmd/bad_input_test.cpp spmd/collectives_test.cpp spmd/ending_test.cpp spmd/groups_test.cpp
  spmd/host_test.cpp spmd/messages_test.cpp spmd/recovery_test.cpp spmd/shutdown_test.cpp
  spmd/streams_test.cpp spmd/verdict_test.cpp spmd/arithmetic_test.cpp spmd/device_memory_test.cpp
  spmd/graphs_test.cpp spmd/plans_test.cpp spmd/waits_test.cpp spmd/departures_test.cpp spmd/refusals_test.cpp
  spmd/late_notices_test.cpp spmd/arguments_test.cpp spmd/reductions_test.cpp spmd/resizable_test.cpp
  spmd/symmetric_test.cpp spmd/with_nccl_test.cpp)
target_link_libraries(spmd-tests PRIVATE test_support)

add_executable(local-tests
  local/asio_test.cpp local/goodbye_test.cpp local/join_test.cpp local/link_test.cpp local/seam_test.cpp
  local/gpu_paths_test.cpp local/recorder_test.cpp local/replacement_test.cpp local/strangers_test.cpp
  local/store_locator_test.cpp local/world_test.cpp support/fake_torch_store.cpp support/network.cpp
  local/pauses_test.cpp local/vendor_rules_test.cpp unit/addresses_test.cpp unit/nccl_settings_test.cpp
  unit/paxos_test.cpp unit/signature_checker_test.cpp unit/diagnosis_test.cpp unit/lifecycle_test.cpp
  unit/membership_test.cpp unit/network_faults_test.cpp unit/launch_config_test.cpp unit/reduction_test.cpp
  unit/leases_test.cpp unit/schedule_test.cpp unit/shm_policy_test.cpp unit/small_float_test.cpp unit/tls_test.cpp
  unit/progress_loop_test.cpp unit/serialize_test.cpp unit/region_test.cpp local/short_path_test.cpp
  local/unused_groups_test.cpp local/wake_test.cpp local/windows_test.cpp)
target_link_libraries(local-tests PRIVATE test_support)
target_compile_definitions(local-tests PRIVATE TUTTI_TEST_FILES="${CMAKE_CURRENT_SOURCE_DIR}/files")

add_executable(allocation-tests local/allocation_test.cpp)
target_link_libraries(allocation-tests PRIVATE test_support)

add_executable(scenario process/scenario.cpp process/survivor.cpp support/restrictions.cpp)
target_link_libraries(scenario PRIVATE test_support)
add_executable(capture process/capture.cpp)
add_executable(process-tests
  process/bench_test.cpp process/failures_test.cpp process/inspection_test.cpp process/launcher_test.cpp
  process/regrouping_test.cpp process/service_test.cpp process/stored_formats_test.cpp process/training_test.cpp
  process/launcher_output_test.cpp process/resources_test.cpp process/solver_test.cpp
  process/transport_test.cpp support/command.cpp)
target_link_libraries(process-tests PRIVATE test_support tutti_cli bench_operations nlohmann_json::nlohmann_json)
target_compile_definitions(process-tests PRIVATE TUTTI_TEST_FILES="${CMAKE_CURRENT_SOURCE_DIR}/files")

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  add_executable(mpi-guest process/mpi_guest.cpp)
  target_link_libraries(mpi-guest PRIVATE tutti MPI::MPI_CXX)
endif()

# Most of the time goes to headers and their templates, which files that are compiled together share.
set_target_properties(test_support spmd-tests local-tests process-tests scenario PROPERTIES
  UNITY_BUILD ${TUTTI_UNITY} UNITY_BUILD_MODE GROUP)
function(tutti_compile_together group)
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()
tutti_compile_together(fakes support/fake_cuda.cpp support/fake_driver.cpp support/fake_gpu.cpp
                       support/fake_graphs.cpp support/fake_machine.cpp support/fake_nccl.cpp)
tutti_compile_together(control unit/addresses_test.cpp unit/paxos_test.cpp unit/membership_test.cpp
                       unit/launch_config_test.cpp unit/shm_policy_test.cpp unit/serialize_test.cpp support/network.cpp
                       unit/network_faults_test.cpp unit/leases_test.cpp local/goodbye_test.cpp)
tutti_compile_together(core unit/signature_checker_test.cpp unit/diagnosis_test.cpp unit/lifecycle_test.cpp
                       unit/nccl_settings_test.cpp unit/progress_loop_test.cpp)
tutti_compile_together(host unit/reduction_test.cpp unit/schedule_test.cpp unit/small_float_test.cpp unit/tls_test.cpp
                       unit/region_test.cpp)
tutti_compile_together(healthy spmd/bad_input_test.cpp spmd/collectives_test.cpp spmd/host_test.cpp
                       spmd/messages_test.cpp spmd/refusals_test.cpp spmd/streams_test.cpp)
tutti_compile_together(arguments spmd/arguments_test.cpp spmd/reductions_test.cpp spmd/resizable_test.cpp
                       spmd/symmetric_test.cpp spmd/with_nccl_test.cpp)
tutti_compile_together(ending spmd/ending_test.cpp spmd/groups_test.cpp spmd/recovery_test.cpp
                       spmd/shutdown_test.cpp spmd/verdict_test.cpp spmd/departures_test.cpp)
tutti_compile_together(depth spmd/arithmetic_test.cpp spmd/device_memory_test.cpp spmd/graphs_test.cpp
                       spmd/plans_test.cpp spmd/waits_test.cpp spmd/late_notices_test.cpp)
tutti_compile_together(scenario process/scenario.cpp process/survivor.cpp)
tutti_compile_together(local local/asio_test.cpp local/join_test.cpp local/recorder_test.cpp
                       local/replacement_test.cpp local/seam_test.cpp local/gpu_paths_test.cpp local/pauses_test.cpp
                       local/strangers_test.cpp local/vendor_rules_test.cpp local/store_locator_test.cpp local/world_test.cpp
                       local/short_path_test.cpp)
tutti_compile_together(lifetimes local/unused_groups_test.cpp local/wake_test.cpp local/windows_test.cpp)
tutti_compile_together(process process/bench_test.cpp process/failures_test.cpp process/inspection_test.cpp
                       process/launcher_test.cpp process/launcher_output_test.cpp
                       process/regrouping_test.cpp process/resources_test.cpp process/solver_test.cpp
                       process/service_test.cpp process/stored_formats_test.cpp process/training_test.cpp process/transport_test.cpp)

# The labels name the sanitizers that `./dev sanitize` runs a test under. Only
# `./dev test --all` runs those that are labelled slow.
add_custom_target(tsan-tests DEPENDS spmd-tests local-tests)
add_custom_target(asan-tests DEPENDS spmd-tests local-tests process-tests scenario tutti-cli)
function(tutti_test name labels)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" TIMEOUT 900 SKIP_RETURN_CODE 77 PROCESSORS 2
                       ENVIRONMENT TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/tsan.supp
                       ENVIRONMENT_MODIFICATION TUTTI_TRACE_DIR=set:off)
endfunction()

tutti_test(unit "asan" local-tests -ts=unit)
tutti_test(local "asan;tsan" local-tests -ts=local)
tutti_test(collectives "asan" spmd-tests -sf=*collectives_test*)
tutti_test(conformance "asan;tsan" spmd-tests -ts=conformance -sfe=*collectives_test*)
tutti_test(ending "asan;tsan" spmd-tests -ts=ending)
tutti_test(aborts "tsan" spmd-tests -ts=aborts)
tutti_test(recovery "asan;tsan" spmd-tests -ts=recovery)
tutti_test(depth "asan;tsan" spmd-tests -ts=depth)
tutti_test(depth-large "" spmd-tests -ts=depth-large)
tutti_test(simulation "asan" local-tests -ts=simulation)
tutti_test(simulation-large slow local-tests -ts=simulation-large)
set_tests_properties(simulation-large PROPERTIES TIMEOUT 2400)
tutti_test(large "" local-tests -ts=large)
tutti_test(partition "" ${CMAKE_CURRENT_SOURCE_DIR}/process/partition $<TARGET_FILE:scenario>)
tutti_test(bad-networks "" ${CMAKE_CURRENT_SOURCE_DIR}/process/bad-networks $<TARGET_FILE:scenario>)
tutti_test(machines "" ${CMAKE_CURRENT_SOURCE_DIR}/process/machines ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
tutti_test(encryption "" ${CMAKE_CURRENT_SOURCE_DIR}/process/encryption ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
tutti_test(two-levels "" ${CMAKE_CURRENT_SOURCE_DIR}/process/two-levels ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
tutti_test(crowd "" ${CMAKE_CURRENT_SOURCE_DIR}/process/crowd ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
tutti_test(killed-jobs "" ${CMAKE_CURRENT_SOURCE_DIR}/process/killed-jobs $<TARGET_FILE:process-tests>)
foreach(launcher openmpi mpich torchrun slurm)
  string(REGEX MATCH "torchrun|slurm" slow ${launcher})
  tutti_test(${launcher} "$<$<BOOL:${slow}>:slow>" ${CMAKE_CURRENT_SOURCE_DIR}/process/launchers
             ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${launcher})
endforeach()
tutti_test(service "" sh -c "test -x \"$1\" && command -v curl && command -v wrk || exit 77
           exec \"$0\" -ts=service" $<TARGET_FILE:process-tests> ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/service)
tutti_test(plots "" ${CMAKE_CURRENT_SOURCE_DIR}/process/plots $<TARGET_FILE:tutti-bench>)
tutti_test(allocation "" allocation-tests)
tutti_test(process "asan" process-tests -ts=process)
# Its ranks leak on purpose, in forked children and at exit.
set_tests_properties(process PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
tutti_test(busy-loop "" process-tests -ts=busy)
# `./dev` gives each core two places, and adds one for this test, which only sleeps.
set_tests_properties(busy-loop PROPERTIES PROCESSORS 1)
# The slowest start first, so that none is left to run alone at the end.
set_tests_properties(ending collectives conformance process busy-loop PROPERTIES COST 60)
set_tests_properties(simulation local PROPERTIES COST 30)
foreach(ranks RANGE 1 5)
  tutti_test(conformance-on-${ranks}-processes "" ${CMAKE_COMMAND} -E env TUTTI_TEST_BACKEND=host
             $<TARGET_FILE:tutti-cli> run -n ${ranks} -- $<TARGET_FILE:spmd-tests> -ts=conformance)
endforeach()
if(TUTTI_SAMPLES)
  tutti_test(programs "" process-tests -ts=programs)
  tutti_test(training "" sh -c "test -d \"\${TUTTI_TEST_DATA:-/usr/share/datasets/fashion-mnist}\" || exit 77
             exec \"$0\" -ts=training" $<TARGET_FILE:process-tests>)
endif()
tutti_test(gpu "" ${CMAKE_CURRENT_SOURCE_DIR}/gpu/run --in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} conformance ending recovery depth processes)
if(TUTTI_NVTX_INCLUDE_DIR AND TUTTI_SAMPLES)
  add_library(fake_profiler MODULE support/fake_profiler.cpp)
  target_include_directories(fake_profiler SYSTEM PRIVATE ${TUTTI_NVTX_INCLUDE_DIR})
  tutti_test(nvtx "" ${CMAKE_COMMAND} -E env NVTX_INJECTION64_PATH=$<TARGET_FILE:fake_profiler>
             ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/hello)
  set_tests_properties(nvtx PROPERTIES PASS_REGULAR_EXPRESSION "range: all_reduce #1 on 'world'")
endif()
if(TUTTI_HAS_CUDA)
  foreach(version 2708 22605 22703 23207)
    add_library(nccl_${version} MODULE support/fake_nccl_library.cpp)
    target_compile_definitions(nccl_${version} PRIVATE FAKE_VERSION=${version})
    target_link_libraries(nccl_${version} PRIVATE tutti_internals tutti_vendor_headers)
    add_dependencies(local-tests nccl_${version})
  endforeach()
  target_sources(local-tests PRIVATE unit/libraries_test.cpp)
  target_link_libraries(local-tests PRIVATE tutti_vendor_headers)
  target_compile_definitions(local-tests PRIVATE TUTTI_TEST_LIBRARIES="${CMAKE_CURRENT_BINARY_DIR}")
endif()
if(TARGET tutti_python)
  tutti_test(torch "" ${CMAKE_CURRENT_SOURCE_DIR}/torch/run ${PROJECT_BINARY_DIR})
  tutti_test(torch-slow slow ${CMAKE_COMMAND} -E env TUTTI_TEST_SLOW=1 ${CMAKE_CURRENT_SOURCE_DIR}/torch/run
             ${PROJECT_BINARY_DIR} -k "upstream or adoption")
  set_tests_properties(torch torch-slow PROPERTIES COST 90 TIMEOUT 1800 RESOURCE_LOCK python-package)
endif()
add_subdirectory(adoption)
add_subdirectory(compatibility)
add_subdirectory(fuzz)
add_subdirectory(soak)

# Gives the linters a compile command for the sources that this build may not use.
add_library(other_sources OBJECT EXCLUDE_FROM_ALL
  adoption/consumer/main.cpp ../bench/no_gpu.cpp ../engine/nccl/driver/no_driver.cpp)
target_link_libraries(other_sources PRIVATE tutti tutti_internals)
