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

# `./dev compare` installs further MPIs into a prefix each.
file(GLOB mpi_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/build/mpi/*/include/mpi.h)
foreach(header IN LISTS mpi_headers)
  string(REGEX REPLACE "/include/mpi.h$" "" prefix ${header})
  cmake_path(GET prefix FILENAME name)
  tutti_driver(${name}-driver mpi_driver.cpp -L${prefix}/lib -Wl,-rpath,${prefix}/lib mpi)
  target_include_directories(${name}-driver SYSTEM PRIVATE ${prefix}/include)
  target_compile_definitions(${name}-driver PRIVATE MPICH_SKIP_MPICXX)
endforeach()

find_library(TUTTI_GLOO_LIBRARY gloo)
if(TUTTI_GLOO_LIBRARY)
  tutti_driver(gloo-driver gloo_driver.cpp ${TUTTI_GLOO_LIBRARY} Threads::Threads)
endif()
