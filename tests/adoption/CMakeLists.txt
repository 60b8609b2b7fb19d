# What a team meets as it takes tutti into its own build.

set(asio_flags -isystem ${TUTTI_ASIO_INCLUDE_DIR})
if(TUTTI_BOOST_ASIO)
  list(APPEND asio_flags -DTUTTI_BOOST_ASIO)
endif()
set(flags -std=c++20 -I${PROJECT_SOURCE_DIR}/api ${asio_flags})

function(tutti_consumer name label way)
  tutti_test(consumer-${name} "${label}" ${CMAKE_COMMAND} -DWAY=${way} -DSOURCE=${PROJECT_SOURCE_DIR}
             -DBUILD=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER}
             "-DSEARCH=${CMAKE_PREFIX_PATH}" "-DOPTIONS=${ARGN}" -P ${CMAKE_CURRENT_SOURCE_DIR}/consume.cmake)
endfunction()
tutti_consumer(archive "" archive)
tutti_consumer(subdirectory-static slow subdirectory)
tutti_consumer(subdirectory-shared slow subdirectory -DBUILD_SHARED_LIBS=ON)
tutti_consumer(fetch-static slow fetch)
tutti_consumer(fetch-shared slow fetch -DBUILD_SHARED_LIBS=ON)
tutti_consumer(boost slow subdirectory -DTUTTI_BOOST_ASIO=ON)

set(compile_alone ${CMAKE_CXX_COMPILER} ${flags} -fsyntax-only -xc++-header)
set(outer_headers ${PROJECT_SOURCE_DIR}/api/tutti/tutti.hpp ${PROJECT_SOURCE_DIR}/api/tutti/testing.hpp)
file(GLOB inner_headers ${PROJECT_SOURCE_DIR}/api/tutti/*.hpp ${PROJECT_SOURCE_DIR}/api/tutti/detail/*.hpp)
list(REMOVE_ITEM inner_headers ${outer_headers})
tutti_test(headers-alone "" ${compile_alone} ${outer_headers})
tutti_test(inner-headers-alone slow ${compile_alone} ${inner_headers})

if(TUTTI_HAS_CUDA AND CUDAToolkit_NVCC_EXECUTABLE)
  tutti_test(headers-in-cuda "" ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} -Werror=all-warnings -c
             ${CMAKE_CURRENT_SOURCE_DIR}/in_cuda.cu -o in_cuda.o)
endif()

function(tutti_diagnostic name expected)
  tutti_test(${name} "" ${CMAKE_CXX_COMPILER} ${flags} -fsyntax-only -xc++ ${ARGN})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()
tutti_diagnostic(other-asio "built with Asio 103301, but this file has Asio ${TUTTI_ASIO_VERSION}.*runs on io_uring, but this file's on epoll"
                 -DTUTTI_ASIO_VERSION=103301 -DTUTTI_ASIO_ON_IO_URING=1 ${PROJECT_SOURCE_DIR}/api/tutti/asio.hpp)
tutti_diagnostic(unstarted-batch "unstarted_batch.cpp:[0-9:]+ warning: ignoring return value"
                 ${CMAKE_CURRENT_SOURCE_DIR}/unstarted_batch.cpp)
# For a named work, Asio adds one error of its own.
function(tutti_mistake macro remedy)
  string(TOLOWER mistake-${macro} name)
  tutti_diagnostic(${name} "error: [^\n]*${remedy}" -D${macro} ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cpp)
  set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "error: .*error: [^\n]*${remedy};error: .*error: .*error: ")
endfunction()
tutti_mistake(NAMED_WORK "co_await work.wait")
tutti_mistake(UNSTARTED_BATCH "co_await batch.start")
tutti_mistake(ELEMENT_TYPE "must be trivially copyable")

if(TUTTI_HAS_CUDA AND MPI_FOUND)
  list(TRANSFORM MPI_CXX_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE vendors)
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE cuda)
  tutti_test(examples "" ${CMAKE_CURRENT_SOURCE_DIR}/examples ${PROJECT_SOURCE_DIR} ${CMAKE_CXX_COMPILER}
             ${flags} ${vendors} ${cuda})
else()
  tutti_test(examples "" sh -c "echo 'skipped: it needs the headers of CUDA and MPI' && exit 77")
endif()

if(TUTTI_SAMPLES)
  tutti_test(tutorial "" ${CMAKE_CURRENT_SOURCE_DIR}/tutorial ${PROJECT_SOURCE_DIR} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()
