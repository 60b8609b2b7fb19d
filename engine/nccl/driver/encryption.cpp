#include "nccl/driver/encryption.hpp"

#include "nccl/driver/configuration.hpp"

namespace tutti::nccl {
namespace {

/// The layout of NCCL 2.32's ncclEncryptionConfig_t.
struct Encryption {
  std::size_t size = sizeof(Encryption);
  unsigned magic = Configuration{}.magic;
  unsigned version = Configuration{}.version;
  int has_key = 0;
  const char* key = nullptr;
};

// A build without TLS takes the key all the same, and fails at its first connection.
bool can_connect(const Libraries& api) {
  ncclUniqueId id{};
  ncclComm_t comm = nullptr;
  Configuration config = configuration(true, {});
  ncclResult_t result = api.ncclGetUniqueId(&id);
  if (result == ncclSuccess)
    result = api.ncclCommInitRankConfig(&comm, 1, id, 0, reinterpret_cast<ncclConfig_t*>(&config));
  while (result == ncclInProgress && api.ncclCommGetAsyncError(comm, &result) == ncclSuccess) {
  }
  if (comm != nullptr) api.ncclCommAbort(comm);
  return result != ncclInvalidUsage;
}

}  // namespace

bool encrypt_sockets(const Libraries& api, const std::string& key) {
  if (key.empty() || api.set_encryption == nullptr || api.program_has_nccl) return false;
  const Encryption on{.has_key = 1, .key = key.c_str()};
  if (api.set_encryption(&on) == ncclSuccess && can_connect(api)) return true;
  const Encryption off;
  api.set_encryption(&off);
  return false;
}

}  // namespace tutti::nccl
