# Makes tutti::uring, or sets TUTTI_URING_PROBLEM. For tutti's own build and for its package.

find_path(TUTTI_URING_INCLUDE_DIR liburing.h)
find_library(TUTTI_URING_LIBRARY uring)
if(NOT TUTTI_URING_INCLUDE_DIR OR NOT TUTTI_URING_LIBRARY)
  set(TUTTI_URING_PROBLEM "tutti on io_uring needs liburing; install it (Debian: liburing-dev)")
elseif(NOT TARGET tutti::uring)
  add_library(tutti::uring INTERFACE IMPORTED GLOBAL)
  target_include_directories(tutti::uring INTERFACE ${TUTTI_URING_INCLUDE_DIR})
  target_link_libraries(tutti::uring INTERFACE ${TUTTI_URING_LIBRARY})
  # These change the types behind Asio's names, so everything that sees Asio must have them.
  target_compile_definitions(tutti::uring INTERFACE ASIO_HAS_IO_URING ASIO_DISABLE_EPOLL
                             BOOST_ASIO_HAS_IO_URING BOOST_ASIO_DISABLE_EPOLL)
endif()
