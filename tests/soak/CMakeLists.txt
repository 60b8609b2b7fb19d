add_executable(soak driver.cpp exercise.cpp holdings.cpp other_calls.cpp rank.cpp script.cpp ../support/real_gpu.cpp)
set_target_properties(soak PROPERTIES UNITY_BUILD ${TUTTI_UNITY})
target_include_directories(soak PRIVATE .. ${PROJECT_SOURCE_DIR})
target_link_libraries(soak PRIVATE bench_operations tutti_cli CLI11::CLI11)
if(TUTTI_HAS_CUDA)
  target_link_libraries(soak PRIVATE tutti_cuda_runtime tutti_vendor_headers)
endif()

add_executable(job-soak jobs/driver.cpp jobs/firewall.cpp jobs/plan.cpp jobs/rank.cpp jobs/verdict.cpp
               ../support/restrictions.cpp)
set_target_properties(job-soak PROPERTIES UNITY_BUILD ${TUTTI_UNITY})
target_include_directories(job-soak PRIVATE .. ${PROJECT_SOURCE_DIR})
target_link_libraries(job-soak PRIVATE bench_operations tutti_cli CLI11::CLI11)

# Beside other tests, a process may wait long for a core.
tutti_test(soak "" soak --faults 40 --seed 1 --slack 10 --liveness 3)
set(run_jobs ${CMAKE_CURRENT_SOURCE_DIR}/jobs/run $<TARGET_FILE:job-soak> --seed 1 --liveness 2)
tutti_test(soak-of-endings "" ${run_jobs} --faults 0 --endings 150)
tutti_test(soak-of-jobs "" ${run_jobs} --faults 30 --endings 0)
set_tests_properties(soak-of-jobs PROPERTIES PROCESSORS 1 COST 100)
