include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)

install(TARGETS tutti EXPORT tutti INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY api/tutti TYPE INCLUDE)
if(TUTTI_TOOLS)
  install(TARGETS tutti-cli tutti-bench)
endif()

# A program must see the Asio that the library was built with, so the prefix gets a copy of it.
set(asio ${CMAKE_INSTALL_INCLUDEDIR}/tutti-asio)
install(DIRECTORY ${TUTTI_ASIO_INCLUDE_DIR}/asio DESTINATION ${asio})
install(FILES ${TUTTI_ASIO_INCLUDE_DIR}/asio.hpp DESTINATION ${asio})
target_include_directories(tutti SYSTEM INTERFACE $<INSTALL_INTERFACE:${asio}>)

install(EXPORT tutti NAMESPACE tutti:: FILE tutti-targets.cmake DESTINATION ${package})
write_basic_package_version_file(tutti-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/tutti-config.cmake.in tutti-config.cmake @ONLY)
install(FILES cmake/tutti-uring.cmake ${PROJECT_BINARY_DIR}/tutti-config.cmake
              ${PROJECT_BINARY_DIR}/tutti-config-version.cmake
        DESTINATION ${package})
