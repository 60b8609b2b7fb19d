#include "support/fake_torch_store.hpp"

namespace test {

using tutti::control::encode;

void FakeTorchStore::serve(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    if (tutti::os::wait_until_ready(listener_, true, tutti::core::Clock::now() + 10ms))
      answer(Caller::accept(listener_));
  }
}

void FakeTorchStore::answer(const Caller& client) {
  const auto blob = [&] { return client.read(client.read_number<std::uint64_t>()); };
  if (client.read_number<std::uint8_t>() != 0 || client.read_number<std::uint32_t>() != 0x3C85F7CE)
    return;
  for (;;) {
    const auto opcode = client.read_number<std::uint8_t>();
    if (opcode == 1) {
      const Caller::Bytes key = blob();
      values_[key] = blob();
    } else if (opcode == 3) {
      const Caller::Bytes& value = values_[blob()];
      client.write(encode(std::uint64_t{value.size()}));
      client.write(value);
      ++gets;
    } else if (opcode == 5 && client.read_number<std::uint64_t>() == 1) {
      client.write(encode(!values_.contains(blob())));
    } else {
      return;
    }
  }
}

}  // namespace test
