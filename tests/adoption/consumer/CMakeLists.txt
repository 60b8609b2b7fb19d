# A user's project, which takes tutti in one of three ways.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(TUTTI_FOLDER)
  add_subdirectory(${TUTTI_FOLDER} tutti)
elseif(TUTTI_URL)
  include(FetchContent)
  FetchContent_Declare(tutti GIT_REPOSITORY ${TUTTI_URL} GIT_TAG main)
  FetchContent_MakeAvailable(tutti)
else()
  find_package(tutti 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE tutti::tutti)
