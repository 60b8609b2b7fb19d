# One driver for each library that `compare` times. A peer that is not installed gets none.
add_library(trial STATIC EXCLUDE_FROM_ALL trial.cpp)
target_link_libraries(trial PUBLIC bench_operations)
add_custom_target(drivers DEPENDS tutti-cli)

function(tutti_driver name source)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE trial ${ARGN})
  add_dependencies(drivers ${name})
endfunction()

tutti_driver(limits limits.cpp)
tutti_driver(tutti-driver tutti_driver.cpp)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  tutti_driver(mpi-driver mpi_driver.cpp MPI::MPI_CXX)
endif()

find_library(TUTTI_GLOO_LIBRARY gloo)
if(TUTTI_GLOO_LIBRARY)
  tutti_driver(gloo-driver gloo_driver.cpp ${TUTTI_GLOO_LIBRARY} Threads::Threads)
endif()
