# The engine's own headers, for its layers, its tools and its tests.
add_library(tutti_internals INTERFACE)
target_include_directories(tutti_internals INTERFACE . ${PROJECT_SOURCE_DIR}/api)
target_include_directories(tutti_internals SYSTEM INTERFACE ${TUTTI_FMT_INCLUDE_DIR})
target_compile_definitions(tutti_internals INTERFACE FMT_HEADER_ONLY)

add_library(tutti)
add_library(tutti::tutti ALIAS tutti)
# No two releases have the same binary interface.
set_target_properties(tutti PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
target_compile_features(tutti PUBLIC cxx_std_20)
target_include_directories(tutti PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api>)
target_include_directories(tutti SYSTEM PUBLIC $<BUILD_INTERFACE:${TUTTI_ASIO_INCLUDE_DIR}>)
target_link_libraries(tutti PUBLIC Threads::Threads PRIVATE OpenSSL::SSL OpenSSL::Crypto ${CMAKE_DL_LIBS})

# One folder of the engine. It may include the folders or headers in USES, and what those may; the build
# fails on any other. The folders below one top folder share a namespace, and are compiled as one target.
function(tutti_folder path)
  cmake_parse_arguments(folder "" "" "USES;SOURCES" ${ARGN})
  set(allowed ${path} ${folder_USES})
  foreach(used IN LISTS folder_USES)
    list(APPEND allowed ${allowed_in_${used}})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set(allowed_in_${path} ${allowed} PARENT_SCOPE)
  list(JOIN allowed "," allowed)

  file(GLOB files ${path}/*.?pp)
  string(REPLACE "/" "_" stamp ${path}.checked)
  add_custom_command(
    OUTPUT ${stamp}
    COMMAND ${CMAKE_COMMAND} -DDIRECTORY=${CMAKE_CURRENT_SOURCE_DIR}/${path} -DALLOWED=${allowed}
            -P ${PROJECT_SOURCE_DIR}/cmake/CheckLayer.cmake
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
    DEPENDS ${files}
    COMMENT "Checking the includes of engine/${path}"
    VERBATIM)

  string(REGEX MATCH "^[^/]+" top ${path})
  if(NOT TARGET tutti_${top})
    add_library(tutti_${top} OBJECT)
    target_link_libraries(tutti_${top} PRIVATE tutti_internals)
    set_target_properties(tutti_${top} PROPERTIES UNITY_BUILD ${TUTTI_UNITY} UNITY_BUILD_BATCH_SIZE 0)
    if(NOT top STREQUAL "cli")
      target_sources(tutti PRIVATE $<TARGET_OBJECTS:tutti_${top}>)
    endif()
  endif()
  list(TRANSFORM folder_SOURCES PREPEND ${path}/)
  target_sources(tutti_${top} PRIVATE ${folder_SOURCES} ${stamp})
endfunction()

tutti_folder(core/util SOURCES
  error.cpp rank_set.cpp text.cpp)
tutti_folder(core/ops USES core/util SOURCES
  scalar.cpp)
tutti_folder(core USES core/ops SOURCES
  cancellation.cpp deferred_actions.cpp flush_tracker.cpp group_state.cpp lock.cpp pending_works.cpp
  refusals.cpp runtime.cpp sequencer.cpp signature.cpp signature_checker.cpp unseen_failures.cpp
  validate_arithmetic.cpp validate_call.cpp validate_work.cpp work_handle.cpp work_state.cpp)
tutti_folder(os USES core/util SOURCES
  blocking_pool.cpp environment.cpp exit_guard.cpp files.cpp heap.cpp machine.cpp memory_reserve.cpp
  shared_memory.cpp signals.cpp thread.cpp unique_fd.cpp)
tutti_folder(os/net USES os SOURCES
  endpoint.cpp interfaces.cpp local_socket.cpp socket.cpp tls.cpp)
tutti_folder(control/protocol USES core os/net SOURCES
  message_validation.cpp)
tutti_folder(control/consensus USES control/protocol SOURCES
  control_protocol.cpp cut_detection.cpp leases.cpp link_monitor.cpp membership.cpp paxos.cpp
  reachability_poll.cpp vote_set.cpp)
tutti_folder(control/launch USES control/protocol SOURCES
  config_value.cpp launch_config.cpp launcher_env.cpp secret.cpp slurm.cpp store_locator.cpp)
tutti_folder(control/connection USES control/launch SOURCES
  dial.cpp frame_reader.cpp framed_connection.cpp handshake.cpp listener.cpp task_runner.cpp)
tutti_folder(control/rendezvous USES control/connection SOURCES
  addresses.cpp local_discovery_server.cpp rendezvous_client.cpp rendezvous_server.cpp
  rendezvous_state.cpp store_advertisement.cpp store_connector.cpp store_resolver.cpp
  torch_store.cpp)
tutti_folder(control USES control/consensus control/rendezvous SOURCES
  admission.cpp control_plane.cpp data_link_connector.cpp exit_watcher.cpp gossip_links.cpp
  peer_messenger.cpp shm_policy.cpp)
tutti_folder(host/reduce USES core/ops SOURCES
  kernels.cpp premultiplier.cpp reduction.cpp)
tutti_folder(host/region USES core os host/reduce SOURCES
  region.cpp region_collective.cpp)
tutti_folder(host/transport USES host/region os/net SOURCES
  channel.cpp matcher.cpp receiver.cpp ring.cpp self_link.cpp sender.cpp shm_link.cpp tcp_link.cpp
  tcp_stream.cpp transport.cpp)
tutti_folder(host/algorithms USES host/region host/transport/frame_header.hpp SOURCES
  broadcast_algorithms.cpp collective_program.cpp data_movement.cpp halving_algorithm.cpp
  reducing_algorithms.cpp scan_algorithm.cpp schedule.cpp two_levels.cpp)
tutti_folder(host USES host/algorithms host/transport SOURCES
  host_backend.cpp region_setup.cpp resizing_collective.cpp schedule_executor.cpp stall_analysis.cpp)
tutti_folder(nccl/driver USES core/ops os SOURCES
  errors.cpp settings.cpp socket_interface.cpp)
tutti_folder(nccl USES core nccl/driver SOURCES
  comm_lifecycle.cpp communicator.cpp completion_poller.cpp composed_reductions.cpp custom_launches.cpp
  device.cpp device_backend.cpp device_launcher.cpp device_validation.cpp enqueue.cpp failure_propagation.cpp
  graph_recorder.cpp graphs.cpp launch_queue.cpp nccl_ops.cpp registered_memory.cpp stream_waits.cpp
  symmetric_memory.cpp wake_planner.cpp)
tutti_folder(trace USES core os SOURCES
  dump_files.cpp job_snapshot.cpp json.cpp metrics_registry.cpp nvtx.cpp record_ring.cpp recorder.cpp
  snapshot.cpp)
tutti_folder(trace/diagnosis USES trace SOURCES
  diagnosis.cpp status_table.cpp)
tutti_folder(executor USES core os SOURCES
  asio_reactor.cpp caller_progress.cpp loop_thread.cpp progress_loop.cpp task_scheduler.cpp watchdog.cpp)
tutti_folder(job USES control executor host trace/diagnosis SOURCES
  dump_writer.cpp group_registry.cpp job.cpp job_events.cpp job_tracer.cpp join_state.cpp link_failures.cpp
  recovery_waits.cpp signature_exchange.cpp timeout_diagnoser.cpp view_change_client.cpp)
tutti_folder(lifecycle USES job nccl SOURCES
  engine_state.cpp fallback_watchdog.cpp group_init.cpp join.cpp recover.cpp recovery_counters.cpp
  shutdown.cpp split.cpp)
tutti_folder(frontend USES lifecycle SOURCES
  batch.cpp engine.cpp graph.cpp group.cpp handler_contexts.cpp operations.cpp run.cpp shutdown.cpp
  sync.cpp testing.cpp work.cpp)

target_link_libraries(tutti_os PRIVATE OpenSSL::SSL)
target_link_libraries(tutti_control PRIVATE OpenSSL::Crypto)
target_link_libraries(tutti_trace PRIVATE nlohmann_json::nlohmann_json)
if(TUTTI_NVTX_INCLUDE_DIR)
  target_compile_definitions(tutti_trace PRIVATE TUTTI_HAS_NVTX)
  target_include_directories(tutti_trace SYSTEM PRIVATE ${TUTTI_NVTX_INCLUDE_DIR})
endif()
# It is slow to optimise, and seldom runs.
set_source_files_properties(trace/json.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
# Vectorised in every build type, and the same bits from every instruction set.
set_source_files_properties(host/reduce/kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-fast-math;-fno-trapping-math;-ffp-contract=off")
# Clang warns that it cannot vectorise the loops over 128-bit integers.
set_property(SOURCE host/reduce/kernels.cpp APPEND PROPERTY
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)

# Only these two folders see Asio, and only the seam sees CUDA and NCCL.
foreach(layer tutti_executor tutti_frontend)
  target_include_directories(${layer} SYSTEM PRIVATE ${TUTTI_ASIO_INCLUDE_DIR})
endforeach()
foreach(target tutti tutti_executor tutti_frontend)
  target_compile_definitions(${target} PUBLIC $<$<BOOL:${TUTTI_BOOST_ASIO}>:TUTTI_BOOST_ASIO>
    TUTTI_ASIO_VERSION=${TUTTI_ASIO_VERSION} TUTTI_ASIO_ON_IO_URING=$<BOOL:${TUTTI_IO_URING}>)
  if(TUTTI_IO_URING)
    target_link_libraries(${target} PUBLIC tutti::uring)
  endif()
endforeach()
if(TUTTI_HAS_CUDA)
  add_library(tutti_seam OBJECT nccl/driver/conversion_kernels.cpp nccl/driver/encryption.cpp
              nccl/driver/fold_kernels.cpp nccl/driver/libraries.cpp nccl/driver/page_swap.cpp
              nccl/driver/system_driver.cpp nccl/driver/system_info.cpp)
  cmake_path(GET TUTTI_NCCL_LIBRARY PARENT_PATH nccl_directory)
  target_compile_definitions(tutti_seam PRIVATE TUTTI_NCCL_DIRECTORY="${nccl_directory}")
  target_link_libraries(tutti_seam PRIVATE tutti_vendor_headers)
else()
  add_library(tutti_seam OBJECT nccl/driver/no_driver.cpp)
endif()
target_link_libraries(tutti_seam PRIVATE tutti_internals)
target_sources(tutti PRIVATE $<TARGET_OBJECTS:tutti_seam>)

if(TUTTI_TOOLS)
  tutti_folder(cli USES control executor nccl/driver trace/diagnosis job/peer_message.hpp SOURCES
    address.cpp launcher.cpp output_writer.cpp process.cpp remote_store.cpp status.cpp status_client.cpp
    store_host.cpp summary.cpp supervisor.cpp tagged_output.cpp trace_command.cpp)
  add_executable(tutti-cli cli/doctor.cpp cli/main.cpp cli/self_test.cpp)
  target_compile_options(tutti-cli PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(tutti-cli PROPERTIES OUTPUT_NAME tutti)
  target_link_libraries(tutti-cli PRIVATE tutti_cli tutti tutti_internals CLI11::CLI11)
endif()
