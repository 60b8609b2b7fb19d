# Builds the consumer in a folder outside the checkout, and runs it on 2 ranks. WAY is one of:
#   archive       find_package, in the CPack archive of BUILD
#   subdirectory  add_subdirectory of SOURCE
#   fetch         FetchContent, from a git repository with the files of SOURCE

cmake_minimum_required(VERSION 3.25)

function(run)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE code)
  if(NOT code EQUAL 0)
    file(REMOVE_RECURSE ${scratch})
    message(FATAL_ERROR "${ARGN}: ${code}")
  endif()
endfunction()

execute_process(COMMAND mktemp -d OUTPUT_VARIABLE scratch OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(COPY ${CMAKE_CURRENT_LIST_DIR}/consumer DESTINATION ${scratch})
set(tools ${BUILD}/bin)
if(WAY STREQUAL "archive")
  run(${CMAKE_CPACK_COMMAND} --config ${BUILD}/CPackConfig.cmake -B ${scratch} OUTPUT_QUIET)
  file(GLOB archive ${scratch}/tutti-*.tar.gz)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION "${scratch}/a prefix")
  file(GLOB prefix "${scratch}/a prefix/tutti-*")
  run(test -s ${prefix}/share/doc/tutti/LICENSE)
  set(tools ${prefix}/bin)
  set(OPTIONS -Dtutti_ROOT=${prefix} -DBoost_ROOT=${SEARCH})
elseif(WAY STREQUAL "subdirectory")
  list(APPEND OPTIONS -DTUTTI_FOLDER=${SOURCE} -DCMAKE_PREFIX_PATH=${SEARCH})
else()
  file(COPY ${SOURCE}/CMakeLists.txt ${SOURCE}/api ${SOURCE}/cmake ${SOURCE}/engine DESTINATION ${scratch}/origin)
  set(git git -C ${scratch}/origin -c user.name=test -c user.email=test@localhost)
  run(${git} init -q -b main)
  run(${git} add .)
  run(${git} commit -q -m "Add the library")
  list(APPEND OPTIONS -DTUTTI_URL=file://${scratch}/origin -DCMAKE_PREFIX_PATH=${SEARCH})
endif()

# The paths differ each time, which ccache can be told to look past.
find_program(ccache ccache)
if(ccache)
  set(ENV{CCACHE_BASEDIR} ${scratch})
  set(ENV{CMAKE_CXX_COMPILER_LAUNCHER} ${ccache})
endif()
run(${CMAKE_COMMAND} -S ${scratch}/consumer -B ${scratch}/build -G ${GENERATOR} --no-warn-unused-cli
    -DCMAKE_CXX_COMPILER=${COMPILER} ${OPTIONS})
run(${CMAKE_COMMAND} --build ${scratch}/build -j 2)
run(${tools}/tutti run -n 2 -- ${scratch}/build/consumer)
run(${tools}/tutti-bench --backend host -e 8)
if("-DBUILD_SHARED_LIBS=ON" IN_LIST OPTIONS)
  run(sh -c "ldd \"$0\" | grep libtutti" ${scratch}/build/consumer)
endif()
file(REMOVE_RECURSE ${scratch})
