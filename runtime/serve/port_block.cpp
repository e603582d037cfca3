#include "runtime/serve/port_block.h"

#include <algorithm>

namespace mpk {

PortBlock::PortBlock(Session& session) : device_(session.device()) {
  std::vector<const TensorInfo*> inputs;
  for (const TensorInfo& input : session.plan().inputs) {
    if (input.name != port::kLogits) inputs.push_back(&input);
  }
  std::ranges::stable_partition(inputs, [](const TensorInfo* input) {
    return input->name != port::kPages && input->name != port::kMask;
  });
  size_t end = 0;
  const auto add = [&](const TensorInfo& tensor) {
    const Place place{end, tensor.bytes() / tensor.shape.front()};
    end += round_up(tensor.bytes(), 16);
    return places_[tensor.name] = place;
  };
  for (const TensorInfo* input : inputs) large_ = add(*input);
  inputs_ = Memory(device_, end);
  for (const TensorInfo* input : inputs)
    session.bind(Buffer::input, *input, inputs_.data() + places_[input->name].offset);
  for (const TensorInfo& state : session.plan().states) {
    if (state.name == port::kTokens || state.name == port::kPositions)
      states_.push_back({session.locate_state(state.name), add(state).offset, state.bytes()});
    if (state.name != port::kHistory) continue;
    add(state);
    history_ = session.locate_state(state.name);
  }
  staged_ = Memory::shared_with(device_, end);
}

void PortBlock::upload_history(int sequence, std::span<const int> tokens, Stream stream) const {
  const std::span<int> staged = row<int>(port::kHistory, sequence);
  std::ranges::copy(tokens, staged.begin());
  queue_copy(device_, history_ + sequence * staged.size_bytes(), staged.data(), tokens.size_bytes(),
             stream);
}

void PortBlock::upload(int rows, Stream stream) const {
  queue_copy(device_, inputs_.data(), staged_.data(), large_.offset + rows * large_.row_bytes,
             stream);
  for (const StateCopy& state : states_)
    queue_copy(device_, state.to, staged_.data() + state.offset, state.bytes, stream);
}

}  // namespace mpk
