// Each macro turns on one common mistake, whose first error must name the remedy.

#include <tutti/tutti.hpp>

#include <string>
#include <vector>

tutti::net::awaitable<void> make_mistakes(tutti::Group group) {
  std::vector<float> values(4);
#ifdef NAMED_WORK
  tutti::Work work = group.all_reduce(values);
  co_await work;
#endif
#ifdef UNSTARTED_BATCH
  co_await group.batch().all_reduce(values);
#endif
#ifdef ELEMENT_TYPE
  std::vector<std::string> words(4);
  co_await group.broadcast(words, 0);
#endif
  co_await group.all_reduce(values);
}
