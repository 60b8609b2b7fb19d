# These reach this directory and those below it, not a project that adds tutti.

set(warnings -Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion)
if(TUTTI_WERROR)
  list(APPEND warnings -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings};-fno-semantic-interposition>")

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
    message(FATAL_ERROR "GCC ${CMAKE_CXX_COMPILER_VERSION} is too old; use GCC 12 or newer, or Clang")
  endif()
  # GCC gives these for correct code: for std::string, for a coroutine with its own operator new,
  # and for a coroutine's local types in a unity build.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict;-Wno-mismatched-new-delete;-Wno-subobject-linkage>")
endif()

if(TUTTI_SANITIZE)
  add_compile_options(-fsanitize=${TUTTI_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # GCC gives this for the standard library's code once that is instrumented.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  # Clang gives this for a loop that the checks keep it from vectorising.
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
  add_link_options(-fsanitize=${TUTTI_SANITIZE})
endif()
