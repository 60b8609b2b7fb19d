#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include "os/machine.hpp"

int main(int argc, char** argv) {
  // Some tests hold both ends of more links than the usual soft limit allows.
  tutti::os::raise_descriptor_limit();
  return doctest::Context(argc, argv).run();
}
