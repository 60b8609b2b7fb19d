add_executable(soak driver.cpp exercise.cpp holdings.cpp rank.cpp script.cpp ../support/real_gpu.cpp)
set_target_properties(soak PROPERTIES UNITY_BUILD ${TUTTI_UNITY})
target_include_directories(soak PRIVATE .. ${PROJECT_SOURCE_DIR})
target_link_libraries(soak PRIVATE bench_operations tutti_cli CLI11::CLI11)
if(TUTTI_HAS_CUDA)
  target_link_libraries(soak PRIVATE tutti_cuda_runtime)
endif()

# Beside other tests, a process may wait long for a core.
tutti_test(soak "" soak --faults 40 --seed 1 --slack 10 --liveness 3)
