# Programs and command lines that follow each release's docs.

function(tutti_release version)
  file(GLOB sources ${version}/*.cpp)
  add_executable(user-${version} ${sources})
  target_link_libraries(user-${version} PRIVATE tutti::tutti)
  target_compile_options(user-${version} PRIVATE -O0)
  set_target_properties(user-${version} PROPERTIES UNITY_BUILD ${TUTTI_UNITY} UNITY_BUILD_BATCH_SIZE 0)

  tutti_test(api-${version} "" user-${version})
  tutti_test(command-lines-${version} "" bash ${CMAKE_CURRENT_SOURCE_DIR}/${version}/command-lines
             $<TARGET_FILE:tutti-cli> $<TARGET_FILE:tutti-bench> $<TARGET_FILE:user-${version}>)
endfunction()
tutti_release(0.1)
