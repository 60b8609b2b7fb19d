// Writes every packet of its network namespace to standard output, until it is killed.

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <vector>

int main() {
  const int packets = ::socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL));
  std::vector<char> packet(1U << 17U);
  for (ssize_t size = 0; (size = ::read(packets, packet.data(), packet.size())) > 0;) {
    if (::write(STDOUT_FILENO, packet.data(), static_cast<std::size_t>(size)) != size) break;
  }
  std::perror("capture");
  return 1;
}
