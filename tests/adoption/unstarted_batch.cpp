// It must draw a warning.

#include <tutti/tutti.hpp>

void exchange(const tutti::Group& group, const tutti::Buffer& out, const tutti::Buffer& in) {
  group.batch().send(out, 1).recv(in, 1);
}
