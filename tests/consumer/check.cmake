# Installs BUILD, moves the prefix, and builds and runs the consumer with nothing but that prefix.

set(scratch ${BUILD}/consumer)
set(prefix "${scratch}/moved prefix")
function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${scratch})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${scratch}/prefix OUTPUT_QUIET)
file(RENAME ${scratch}/prefix ${prefix})
run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${scratch}/build -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${prefix})
run(${CMAKE_COMMAND} --build ${scratch}/build)
run(${prefix}/bin/tutti run -n 2 -- ${scratch}/build/consumer)
run(${prefix}/bin/tutti-bench --backend host -e 8)
