#pragma once

#include "runtime/executor/session.h"
#include "runtime/plan/model.h"

namespace mpk {

/// A table's inputs, and the state that a launch starts from. The host writes them to one block of
/// its own memory, so that the inputs reach the device in one copy.
class PortBlock {
 public:
  /// Binds all of the session's inputs but the logits.
  explicit PortBlock(Session& session);

  /// A port's entries for one index of its first size.
  template <class T>
  [[nodiscard]] std::span<T> row(const char* port, int index = 0) const {
    const Place& place = places_.at(port);
    return {reinterpret_cast<T*>(staged_.data() + place.offset + index * place.row_bytes),
            place.row_bytes / sizeof(T)};
  }
  template <class T>
  void set(const char* port, int index, T value) const {
    row<T>(port, index)[0] = value;
  }

  [[nodiscard]] bool has(const char* port) const { return places_.contains(port); }

  /// Queues the copy of one sequence's tokens to its row of the history.
  void upload_history(int sequence, std::span<const int> tokens, Stream stream) const;
  /// Of the pages or the masks, which are large, it copies only this many rows.
  void upload(int rows, Stream stream) const;

 private:
  struct Place {
    size_t offset, row_bytes;
  };
  struct StateCopy {
    char* to;
    size_t offset, bytes;
  };

  Device device_;
  std::map<std::string_view, Place> places_;
  Place large_{};  ///< The last of the inputs.
  std::vector<StateCopy> states_;
  char* history_ = nullptr;
  Memory staged_, inputs_;
};

}  // namespace mpk
