#include "control/connection/frame_reader.hpp"

#include <utility>

namespace tutti::control {

FrameReader::FrameReader(TaskRunner& runner, ConnectionPtr connection, std::size_t frame_limit,
                         bool takes_attachment)
    : runner_(runner), connection_(std::move(connection)) {
  const auto on_frame = [this](Frame frame) {
    frames_.emplace_back(frame.begin(), frame.end());
    runner_.resume();
  };
  const auto on_end = [this](int error) {
    end_ = error;
    runner_.resume();
  };
  connection_->listen({on_frame, on_end, frame_limit, takes_attachment});
}

FrameReader::~FrameReader() {
  if (connection_ && resets_) os::reset_on_close(connection_->socket());
}

core::TaskOf<std::optional<Bytes>> FrameReader::next(core::TimePoint deadline) {
  co_await runner_.wait([this] { return is_ready(); }, deadline);
  if (frames_.empty()) co_return std::nullopt;
  Bytes frame = std::move(frames_.front());
  frames_.pop_front();
  co_return frame;
}

ConnectionPtr FrameReader::release() {
  connection_->listen({});
  return std::move(connection_);
}

}  // namespace tutti::control
