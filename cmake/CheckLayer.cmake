# Fails if a file in DIRECTORY includes a header that ALLOWED names neither itself nor by its folder.
# That is a list joined by commas.

cmake_minimum_required(VERSION 3.25)
string(REPLACE "," ";" allowed "${ALLOWED},tutti,tutti/detail")
file(GLOB files ${DIRECTORY}/*.cpp ${DIRECTORY}/*.hpp)
foreach(file IN LISTS files)
  file(STRINGS ${file} lines REGEX "^#include \"")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^#include \"([^\"]*).*" "\\1" header "${line}")
    cmake_path(GET header PARENT_PATH folder)
    if(NOT folder IN_LIST allowed AND NOT header IN_LIST allowed)
      message(SEND_ERROR "${file}: ${line} goes against the layers; it may use only ${ALLOWED}")
    endif()
  endforeach()
endforeach()
