include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)

install(TARGETS tutti EXPORT tutti INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY api/tutti TYPE INCLUDE)
if(TUTTI_TOOLS)
  install(TARGETS tutti-cli tutti-bench)
endif()

install(FILES LICENSE TYPE DOC)

# A program must see the Asio that the library was built with. So the prefix gets a copy of a
# standalone one, and the package asks for the very Boost.
if(TUTTI_BOOST_ASIO)
  file(STRINGS ${TUTTI_ASIO_INCLUDE_DIR}/boost/version.hpp line REGEX "define BOOST_VERSION ")
  string(REGEX MATCH "[0-9]+" boost_version "${line}")
else()
  set(asio ${CMAKE_INSTALL_INCLUDEDIR}/tutti-asio)
  install(DIRECTORY ${TUTTI_ASIO_INCLUDE_DIR}/asio DESTINATION ${asio})
  install(FILES ${TUTTI_ASIO_INCLUDE_DIR}/asio.hpp DESTINATION ${asio})
  target_include_directories(tutti SYSTEM INTERFACE $<INSTALL_INTERFACE:${asio}>)
endif()

install(EXPORT tutti NAMESPACE tutti:: FILE tutti-targets.cmake DESTINATION ${package})
write_basic_package_version_file(tutti-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/tutti-config.cmake.in tutti-config.cmake @ONLY)
install(FILES cmake/tutti-uring.cmake ${PROJECT_BINARY_DIR}/tutti-config.cmake
              ${PROJECT_BINARY_DIR}/tutti-config-version.cmake
        DESTINATION ${package})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME tutti-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
