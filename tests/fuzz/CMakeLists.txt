add_library(fuzz_targets OBJECT control_targets.cpp data_target.cpp targets.cpp text_targets.cpp)
set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD ${TUTTI_UNITY})
target_include_directories(fuzz_targets PUBLIC .. ${PROJECT_SOURCE_DIR})
target_compile_definitions(fuzz_targets PRIVATE TUTTI_TEST_FILES="${CMAKE_CURRENT_SOURCE_DIR}/../files")
target_link_libraries(fuzz_targets PUBLIC tutti_internals)

add_executable(mutator mutator.cpp)
target_link_libraries(mutator PRIVATE fuzz_targets tutti)
add_dependencies(asan-tests mutator)
tutti_test(parsers "asan" mutator)

add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE fuzz_targets tutti)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
