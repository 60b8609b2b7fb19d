# The engine's own headers, for its layers, its tools and its tests.
add_library(tutti_internals INTERFACE)
target_include_directories(tutti_internals INTERFACE . ${PROJECT_SOURCE_DIR}/api)

add_library(tutti)
add_library(tutti::tutti ALIAS tutti)
# No two releases have the same binary interface.
set_target_properties(tutti PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
target_compile_features(tutti PUBLIC cxx_std_20)
target_include_directories(tutti PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api>)
target_include_directories(tutti SYSTEM PUBLIC $<BUILD_INTERFACE:${TUTTI_ASIO_INCLUDE_DIR}>)
target_link_libraries(tutti PUBLIC Threads::Threads PRIVATE OpenSSL::SSL OpenSSL::Crypto ${CMAKE_DL_LIBS})

# One folder of the engine. The build fails if it includes a layer that it does not name in USES.
function(tutti_layer name)
  cmake_parse_arguments(layer "" "" "USES;SOURCES" ${ARGN})
  list(TRANSFORM layer_SOURCES PREPEND ${name}/)
  list(JOIN layer_USES "," allowed)
  file(GLOB headers ${name}/*.hpp)
  add_custom_command(
    OUTPUT ${name}.checked
    COMMAND ${CMAKE_COMMAND} -DDIRECTORY=${CMAKE_CURRENT_SOURCE_DIR}/${name} -DALLOWED=${name},${allowed}
            -P ${PROJECT_SOURCE_DIR}/cmake/CheckLayer.cmake
    COMMAND ${CMAKE_COMMAND} -E touch ${name}.checked
    DEPENDS ${layer_SOURCES} ${headers}
    COMMENT "Checking the includes of engine/${name}"
    VERBATIM)
  add_library(tutti_${name} OBJECT ${layer_SOURCES} ${name}.checked)
  target_link_libraries(tutti_${name} PRIVATE tutti_internals)
  set_target_properties(tutti_${name} PROPERTIES UNITY_BUILD ${TUTTI_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  if(NOT name STREQUAL "cli")
    target_sources(tutti PRIVATE $<TARGET_OBJECTS:tutti_${name}>)
  endif()
endfunction()

tutti_layer(core SOURCES
  signature_checker.cpp cancellation.cpp error.cpp group_state.cpp lock.cpp sequencer.cpp rank_set.cpp refusals.cpp
  runtime.cpp scalar.cpp signature.cpp text.cpp unseen_failures.cpp validate_call.cpp validate_work.cpp
  work_handle.cpp work_state.cpp)
tutti_layer(trace USES core os SOURCES
  diagnosis.cpp dump_files.cpp job_snapshot.cpp json.cpp metrics_registry.cpp status_table.cpp nvtx.cpp
  recorder.cpp snapshot.cpp record_ring.cpp)
target_link_libraries(tutti_trace PRIVATE nlohmann_json::nlohmann_json)
# It is slow to optimise, and seldom runs.
set_source_files_properties(trace/json.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
if(TUTTI_NVTX_INCLUDE_DIR)
  target_compile_definitions(tutti_trace PRIVATE TUTTI_HAS_NVTX)
  target_include_directories(tutti_trace SYSTEM PRIVATE ${TUTTI_NVTX_INCLUDE_DIR})
endif()
tutti_layer(os USES core SOURCES
  unique_fd.cpp endpoint.cpp environment.cpp exit_guard.cpp files.cpp heap.cpp blocking_pool.cpp interfaces.cpp
  local_socket.cpp machine.cpp memory_reserve.cpp shared_memory.cpp signals.cpp socket.cpp thread.cpp tls.cpp)
target_link_libraries(tutti_os PRIVATE OpenSSL::SSL)
tutti_layer(control USES core os SOURCES
  addresses.cpp paxos.cpp store_connector.cpp framed_connection.cpp peer_messenger.cpp cut_detection.cpp data_link_connector.cpp
  exit_watcher.cpp handshake.cpp local_discovery_server.cpp launcher_env.cpp leases.cpp link_monitor.cpp listener.cpp
  rendezvous_client.cpp membership.cpp control_plane.cpp control_plane_admission.cpp control_protocol.cpp launch_config.cpp store_advertisement.cpp
  reachability_poll.cpp store_resolver.cpp secret.cpp config_value.cpp shm_policy.cpp slurm.cpp message_validation.cpp rendezvous_server.cpp
  rendezvous_server_reports.cpp vote_set.cpp torch_store.cpp store_locator.cpp)
target_link_libraries(tutti_control PRIVATE OpenSSL::Crypto)
tutti_layer(host USES core os SOURCES
  broadcast_algorithms.cpp channel.cpp halving_algorithm.cpp host_backend.cpp
  host_faults.cpp kernels.cpp matcher.cpp data_movement.cpp premultiplier.cpp receiver.cpp
  reducing_algorithms.cpp reduction.cpp ring.cpp schedule_executor.cpp schedule.cpp self_link.cpp sender.cpp
  shm_link.cpp tcp_link.cpp tcp_stream.cpp transport.cpp)
# Vectorised in every build type, and the same bits from every instruction set.
set_source_files_properties(host/kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-fast-math;-fno-trapping-math")
tutti_layer(nccl USES core os SOURCES
  communicator.cpp socket_interface.cpp device.cpp device_backend.cpp device_graphs.cpp device_launch.cpp
  device_lifecycle.cpp device_memory.cpp failure_propagation.cpp enqueue.cpp errors.cpp graphs.cpp launch_queue.cpp device_validation.cpp
  settings.cpp nccl_ops.cpp stream_waits.cpp)
tutti_layer(loop USES core os control host nccl trace SOURCES
  asio_reactor.cpp fallback_watchdog.cpp dump_writer.cpp engine_state.cpp group_init.cpp recovery_counters.cpp timeout_diagnoser.cpp
  signature_exchange.cpp job.cpp job_events.cpp join.cpp link_failures.cpp loop_thread.cpp view_change_client.cpp task_scheduler.cpp
  progress_loop.cpp recover.cpp recovery_waits.cpp shutdown.cpp split.cpp watchdog.cpp)
tutti_layer(api USES core os control host nccl trace loop SOURCES
  batch.cpp shutdown.cpp engine.cpp graph.cpp group.cpp handler_contexts.cpp run.cpp testing.cpp
  work.cpp)

# Only these two layers see Asio, and only the seam sees CUDA and NCCL.
foreach(layer tutti_loop tutti_api)
  target_include_directories(${layer} SYSTEM PRIVATE ${TUTTI_ASIO_INCLUDE_DIR})
endforeach()
foreach(target tutti tutti_loop tutti_api)
  target_compile_definitions(${target} PUBLIC $<$<BOOL:${TUTTI_BOOST_ASIO}>:TUTTI_BOOST_ASIO>
    TUTTI_ASIO_VERSION=${TUTTI_ASIO_VERSION} TUTTI_ASIO_ON_IO_URING=$<BOOL:${TUTTI_IO_URING}>)
  if(TUTTI_IO_URING)
    target_link_libraries(${target} PUBLIC tutti::uring)
  endif()
endforeach()
if(TUTTI_HAS_CUDA)
  add_library(tutti_seam OBJECT nccl/conversion_kernels.cpp nccl/encryption.cpp nccl/libraries.cpp
                                 nccl/system_info.cpp nccl/system_driver.cpp)
  cmake_path(GET TUTTI_NCCL_LIBRARY PARENT_PATH nccl_directory)
  target_compile_definitions(tutti_seam PRIVATE TUTTI_NCCL_DIRECTORY="${nccl_directory}")
  target_link_libraries(tutti_seam PRIVATE tutti_vendor_headers)
else()
  add_library(tutti_seam OBJECT nccl/no_driver.cpp)
endif()
target_link_libraries(tutti_seam PRIVATE tutti_internals)
target_sources(tutti PRIVATE $<TARGET_OBJECTS:tutti_seam>)

if(TUTTI_TOOLS)
  tutti_layer(cli USES core os control nccl trace loop SOURCES
    address.cpp launcher.cpp status_client.cpp output_writer.cpp process.cpp remote_store.cpp status.cpp
    store_host.cpp summary.cpp supervisor.cpp tagged_output.cpp trace_command.cpp)
  add_executable(tutti-cli cli/doctor.cpp cli/main.cpp cli/self_test.cpp)
  target_compile_options(tutti-cli PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(tutti-cli PROPERTIES OUTPUT_NAME tutti)
  target_link_libraries(tutti-cli PRIVATE tutti_cli tutti tutti_internals CLI11::CLI11)
endif()
