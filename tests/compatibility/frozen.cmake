# Fails if a release's tests or a stored sample differ from their sums in frozen.sha256, or have none.

cmake_minimum_required(VERSION 3.25)
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH tests)
file(GLOB_RECURSE unlisted RELATIVE "${tests}" "${tests}/files/*" "${tests}/compatibility/*")
list(FILTER unlisted INCLUDE REGEX "^files/|^compatibility/.+/")

file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/frozen.sha256" lines)
foreach(line IN LISTS lines)
  string(SUBSTRING "${line}" 0 64 expected)
  string(SUBSTRING "${line}" 66 -1 name)
  list(REMOVE_ITEM unlisted "${name}")
  set(actual "")
  if(EXISTS "${tests}/${name}")
    file(SHA256 "${tests}/${name}" actual)
  endif()
  if(NOT actual STREQUAL expected)
    message(SEND_ERROR "tests/${name} has been edited or removed. It stands for what users already "
                       "have: restore it, and add a new file for the new release in place of editing.")
  endif()
endforeach()

foreach(name IN LISTS unlisted)
  message(SEND_ERROR "tests/${name} has no sum. In tests, run:\n"
                     "  sha256sum ${name} >>compatibility/frozen.sha256")
endforeach()
