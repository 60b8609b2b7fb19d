# The Python package. It has the library, and the sources of the adapter, which it compiles against
# the installed torch at first use. So nothing here needs Python or torch.

file(GENERATE OUTPUT empty.cpp CONTENT "")
add_library(tutti_python SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
set_target_properties(tutti_python PROPERTIES OUTPUT_NAME tutti LIBRARY_OUTPUT_DIRECTORY python-library)
target_link_libraries(tutti_python PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,tutti>")

file(GENERATE OUTPUT definitions
     CONTENT "-DTUTTI_ASIO_VERSION=${TUTTI_ASIO_VERSION} -DTUTTI_ASIO_ON_IO_URING=0\n")
if(NOT SKBUILD_SCRIPTS_DIR)
  set(SKBUILD_SCRIPTS_DIR bin)
endif()
set(only_there COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tutti_python LIBRARY DESTINATION tutti/lib ${only_there})
install(TARGETS tutti-cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} ${only_there})
install(DIRECTORY api/python/tutti DESTINATION . ${only_there} PATTERN __pycache__ EXCLUDE)
install(DIRECTORY api/tutti ${TUTTI_ASIO_INCLUDE_DIR}/asio DESTINATION tutti/include ${only_there})
install(FILES ${TUTTI_ASIO_INCLUDE_DIR}/asio.hpp ${PROJECT_BINARY_DIR}/definitions DESTINATION tutti/include ${only_there})
