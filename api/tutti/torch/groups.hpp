#pragma once

#include <c10/core/Stream.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tutti/group.hpp"
#include "tutti/torch/operation.hpp"

namespace tutti::pytorch {

/// The tutti groups behind one of torch's. Torch does not say which GPU a group will use, so a
/// group for CUDA tensors is made at the first call that needs it.
class Groups {
 public:
  struct Member {
    Group group;
    WorldRanks world_ranks;
    std::optional<c10::Stream> side_stream{};  ///< For asynchronous calls on a GPU.
  };
  static constexpr int no_peer = -1;

  static std::shared_ptr<Groups> make(Group host, std::string name, std::vector<int> world_ranks);
  /// Those that have not been destroyed, in this process.
  static std::vector<std::shared_ptr<Groups>> all();

  [[nodiscard]] const Member& host() const noexcept { return host_; }
  /// The group for a call on `device`. With a `peer`, it has only that rank and this one. If it is
  /// new, this waits for its other ranks. One thread at a time may call it.
  const Member& on_gpu(c10::Device device, int peer, Timeout timeout);
  /// Whether messages on a GPU need a group of their two ranks. They do unless all ranks have
  /// connected beforehand, since the others may make no call.
  [[nodiscard]] bool needs_pairs() const noexcept { return !is_eager_ && host_.group.size() > 2; }
  void connect_eagerly(c10::Device device, Timeout timeout);
  [[nodiscard]] std::optional<c10::Device> gpu() const;

  /// The first failure among them, or an empty Error.
  [[nodiscard]] Error error() const;
  /// Whether one has failed, and `recover` is the right response.
  [[nodiscard]] bool is_recoverable() const;
  /// Waits for all earlier works, and throws if any has failed.
  void flush(Timeout timeout) const;
  void abort(std::string_view reason) const;
  /// Lets pending works finish. Throws if one does not, or has failed unseen.
  void shut_down(Timeout timeout) const;

 private:
  [[nodiscard]] std::vector<Member> members() const;
  [[nodiscard]] Member join_gpu(c10::Device device, const std::vector<int>& ranks,
                                Timeout timeout) const;

  Member host_;
  std::string name_;
  bool is_eager_ = false;
  mutable std::mutex mutex_;
  std::map<int, Member> by_peer_;
};

}  // namespace tutti::pytorch
