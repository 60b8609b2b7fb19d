# Each dependency comes from the system or CMAKE_PREFIX_PATH if it is new enough there, and is
# fetched at a pinned version otherwise.

include(FetchContent)
find_package(Threads REQUIRED)
find_package(OpenSSL 1.1.1 QUIET COMPONENTS Crypto SSL GLOBAL)
if(NOT OpenSSL_FOUND)
  message(FATAL_ERROR "tutti needs OpenSSL 1.1.1 or newer; install it (Debian: libssl-dev), or set OPENSSL_ROOT_DIR")
endif()

# Fetches a library's sources without running its own CMake files, and sets `directory`.
function(tutti_fetch name repository tag directory)
  message(STATUS "No usable ${name} is installed; fetching ${tag}")
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON
                       SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(${name})
  set(${directory} ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

function(tutti_require_headers package version target repository tag include)
  find_package(${package} ${version} CONFIG QUIET GLOBAL)
  if(NOT TARGET ${target})
    string(TOLOWER ${package} name)
    tutti_fetch(${name} ${repository} ${tag} source)
    add_library(${target} INTERFACE IMPORTED GLOBAL)
    target_include_directories(${target} INTERFACE ${source}/${include})
  endif()
endfunction()

function(tutti_read_asio_version directory result)
  file(STRINGS ${directory}/${asio_header} line REGEX "define (BOOST_)?ASIO_VERSION [0-9]+")
  string(REGEX MATCH "[0-9]+" number "${line}")
  set(${result} ${number} PARENT_SCOPE)
endfunction()

function(tutti_check_asio usable directory)
  tutti_read_asio_version(${directory} number)
  if(NOT number OR number LESS 103300)
    set(${usable} FALSE PARENT_SCOPE)
  endif()
endfunction()

# A program that uses Boost has its own, so that is never fetched.
if(TUTTI_BOOST_ASIO)
  set(asio_header boost/asio/version.hpp)
  find_path(TUTTI_BOOST_INCLUDE_DIR ${asio_header} VALIDATOR tutti_check_asio
            HINTS ${Boost_INCLUDE_DIRS} ${Boost_ROOT} $ENV{BOOST_ROOT} PATH_SUFFIXES include
            DOC "The folder that holds boost/asio.hpp, from Boost 1.88 or newer")
  if(NOT TUTTI_BOOST_INCLUDE_DIR)
    message(FATAL_ERROR "TUTTI_BOOST_ASIO needs the headers of Boost 1.88 or newer; set Boost_ROOT")
  endif()
  set(TUTTI_ASIO_INCLUDE_DIR ${TUTTI_BOOST_INCLUDE_DIR})
else()
  set(asio_header asio/version.hpp)
  find_path(TUTTI_ASIO_INCLUDE_DIR ${asio_header} VALIDATOR tutti_check_asio
            DOC "The folder that holds asio.hpp, version 1.33 or newer")
  if(NOT TUTTI_ASIO_INCLUDE_DIR)
    tutti_fetch(asio https://github.com/chriskohlhoff/asio.git asio-1-36-0 source)
    set(TUTTI_ASIO_INCLUDE_DIR ${source}/asio/include)
  endif()
endif()
tutti_read_asio_version(${TUTTI_ASIO_INCLUDE_DIR} TUTTI_ASIO_VERSION)

if(TUTTI_IO_URING)
  include(${CMAKE_CURRENT_LIST_DIR}/tutti-uring.cmake)
  if(NOT TARGET tutti::uring)
    message(FATAL_ERROR "${TUTTI_URING_PROBLEM}, or set TUTTI_IO_URING=OFF")
  endif()
endif()

# Only its headers, and not its targets, which a project that takes tutti in may define for itself.
# fmt/base.h has come with version 11.
find_path(TUTTI_FMT_INCLUDE_DIR fmt/base.h)
if(NOT TUTTI_FMT_INCLUDE_DIR)
  tutti_fetch(tutti_fmt https://github.com/fmtlib/fmt.git 12.0.0 fmt_source)
  set(TUTTI_FMT_INCLUDE_DIR ${fmt_source}/include)
endif()

tutti_require_headers(nlohmann_json 3.11 nlohmann_json::nlohmann_json https://github.com/nlohmann/json.git
                      v3.12.0 include)
if(TUTTI_TOOLS OR TUTTI_SAMPLES)
  tutti_require_headers(CLI11 2.1 CLI11::CLI11 https://github.com/CLIUtils/CLI11.git v2.5.0 include)
endif()
if(TUTTI_TESTS)
  tutti_require_headers(doctest 2.4.9 doctest::doctest https://github.com/doctest/doctest.git v2.4.12 .)
endif()

# The library needs only the headers of CUDA and NCCL: it loads both at run time.
set(TUTTI_HAS_CUDA OFF)
if(TUTTI_CUDA)
  find_package(CUDAToolkit 12.0 QUIET)
  find_path(TUTTI_NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_INCLUDE_DIRS}
            PATH_SUFFIXES include)
  find_library(TUTTI_NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
               HINTS ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
  if(CUDAToolkit_FOUND AND TUTTI_NCCL_INCLUDE_DIR AND TUTTI_NCCL_LIBRARY)
    set(TUTTI_HAS_CUDA ON)
    find_path(TUTTI_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    add_library(tutti_vendor_headers INTERFACE)
    target_include_directories(tutti_vendor_headers SYSTEM INTERFACE ${TUTTI_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
    # A program's own CUDA calls. Linked statically, the runtime starts on a machine with no driver.
    add_library(tutti_cuda_runtime INTERFACE)
    target_link_libraries(tutti_cuda_runtime INTERFACE CUDA::cudart_static)
    target_compile_definitions(tutti_cuda_runtime INTERFACE TUTTI_HAS_CUDA)
  elseif(NOT TUTTI_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "TUTTI_CUDA is ${TUTTI_CUDA}, but the CUDA Toolkit 12 or NCCL was not found; "
                        "set CUDAToolkit_ROOT and NCCL_ROOT, or TUTTI_CUDA=OFF")
  endif()
endif()
message(STATUS "NCCL backend: ${TUTTI_HAS_CUDA}")
