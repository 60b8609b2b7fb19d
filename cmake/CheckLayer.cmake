# Fails if a file in DIRECTORY includes a layer that is not in ALLOWED, a list joined by commas.

cmake_minimum_required(VERSION 3.25)
string(REPLACE "," ";" allowed "${ALLOWED},tutti")
file(GLOB files ${DIRECTORY}/*.cpp ${DIRECTORY}/*.hpp)
foreach(file IN LISTS files)
  file(STRINGS ${file} lines REGEX "^#include \"")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^#include \"([^/]*).*" "\\1" layer "${line}")
    if(NOT layer IN_LIST allowed)
      message(FATAL_ERROR "${file}: ${line} goes against the layers; it may use only ${ALLOWED}")
    endif()
  endforeach()
endforeach()
