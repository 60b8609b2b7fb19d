#include "control/rendezvous/store_advertisement.hpp"

#include <algorithm>
#include <cerrno>

#include "control/rendezvous/addresses.hpp"
#include "os/machine.hpp"
#include "os/net/socket.hpp"
#include "os/random.hpp"

namespace tutti::control {
namespace {

/// The digit is the version of the format. It is independent of the wire version, so that ranks of
/// different releases still reach the store, which reports the mismatch.
constexpr std::string_view heading = "tutti meeting 1\n";

/// A rank's block in the first all-gather. No release can change its size, or the second's.
struct MachineAndRank {
  os::Machine machine;
  std::int64_t rank = -1;
};

core::MaybeError gather_twice(const AllGather& all_gather, LaunchConfig& config) {
  const auto size = static_cast<std::size_t>(config.size);
  const MachineAndRank own{os::this_machine(), config.rank};
  std::vector<MachineAndRank> everyone(size);
  all_gather(std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(everyone)));
  config.on_one_machine = true;
  for (std::int64_t rank = 0; const MachineAndRank& other : everyone) {
    if (other.rank != rank++) {
      return core::invalid(
          "JoinOptions::all_gather did not put the block of rank {} in that place; give the rank "
          "and size that it goes by",
          rank - 1);
    }
    if (other.machine != own.machine) config.on_one_machine = false;
  }

  // The others wait for rank 0's block, so it sends one even if it has failed.
  core::MaybeError fault;
  std::string block;
  if (config.rank == 0) {
    config.locator.opened = std::make_shared<StoreSocket>();
    fault = open_advertised_store(config, *config.locator.opened, config.locator.advertisement);
    if (!fault) block = write_advertisement(config.locator.advertisement);
  }
  block.resize(StoreAdvertisement::max_bytes);
  std::string blocks(size * block.size(), '\0');
  all_gather(std::as_bytes(std::span(block)), std::as_writable_bytes(std::span(blocks)));
  const auto advertisement = read_advertisement(std::string_view(blocks).substr(0, block.size()));
  if (fault || advertisement) {
    config.locator.advertisement = advertisement.value_or(StoreAdvertisement{});
    return fault;
  }
  if (is_an_advertisement(blocks)) return core::ErrorInfo{Errc::mismatch, other_advertisement, {0}};
  return core::ErrorInfo{
      Errc::network_error, "rank 0 could not open a store, and says why itself", {0}};
}

}  // namespace

core::MaybeError open_advertised_store(const LaunchConfig& config, StoreSocket& socket,
                                       StoreAdvertisement& advertisement) {
  const std::vector<os::Interface> interfaces = os::list_interfaces();
  const bool anywhere = !config.on_one_machine && !config.interface;
  os::Endpoint address = os::usable_loopback();
  if (config.interface) {
    if (core::MaybeError fault = choose_interface(config.interface, interfaces, address))
      return fault;
  }
  socket = {anywhere ? os::listen_anywhere(0) : os::listen_on(address), os::random_id(), anywhere};
  if (!socket.listener) {
    return core::ErrorInfo{Errc::network_error, core::format("rank 0 cannot open a store: {}",
                                                             os::describe_errno(errno))};
  }
  address.port = os::local_endpoint(socket.listener).port;
  advertisement = {
      socket.token, os::this_machine(), address,
      anywhere ? addresses_to_advertise(interfaces, address.port) : std::vector{address}};
  if (!config.secret) socket.secret = Secret(advertisement.secret = make_nonce());
  return {};
}

std::vector<os::Endpoint> endpoints_to_dial(const StoreAdvertisement& advertisement) {
  if (advertisement.machine == os::this_machine()) return {advertisement.from_inside};
  return addresses_to_dial(advertisement.from_outside, os::list_interfaces());
}

std::string write_advertisement(const StoreAdvertisement& advertisement) {
  Writer writer;
  StoreAdvertisement written = advertisement;
  writer(written, written.secret);
  const Bytes& bytes = writer.bytes;
  return std::string(heading).append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

std::optional<StoreAdvertisement> read_advertisement(std::string_view bytes) {
  if (!bytes.starts_with(heading)) return {};
  Reader reader(std::as_bytes(std::span(bytes.substr(heading.size()))));
  StoreAdvertisement advertisement;
  reader(advertisement);
  if (!reader.good()) return {};
  if (bytes.size() > heading.size() + encode(advertisement).size()) reader(advertisement.secret);
  return reader.good() ? std::optional(advertisement) : std::nullopt;
}

bool is_an_advertisement(std::string_view bytes) {
  return bytes.starts_with(heading.substr(0, heading.size() - 2));
}

core::MaybeError gather_advertisement(const AllGather& all_gather, LaunchConfig& config) try {
  return gather_twice(all_gather, config);
} catch (const std::exception& error) {
  return core::ErrorInfo{Errc::network_error, core::format("JoinOptions::all_gather failed: {}",
                                                           core::clip(error.what(), 2000))};
}

}  // namespace tutti::control
