#include "runtime/executor/store.h"

#include <utility>

#include "runtime/plan/packing.h"

namespace mpk {
namespace {

/// A state may have another shape in each plan, and is then each one's own.
TensorInfo identity_of(Buffer::Kind kind, TensorInfo tensor) {
  if (kind == Buffer::state) tensor.name += " " + type_and_shape(tensor);
  return tensor;
}

}  // namespace

Store::Store(std::span<const PlanData* const> plans) {
  std::map<Contents, u64> placed;
  for (const PlanData* plan : plans) add(*plan, placed);
}

void Store::add(const PlanData& plan, std::map<Contents, u64>& placed) {
  const Table& table = plan.table;
  for (const TensorInfo& weight : plan.weights) weights_.role.add(weight);
  for (const TensorInfo& state : plan.states) state_.role.add(identity_of(Buffer::state, state));
  std::vector<std::vector<Packing>> packings(table.buffers.size());
  for (const Packing& packing : table.packings) {
    Packing& own = packings[packing.buffer].emplace_back(packing);
    const Buffer::Kind kind = table.buffers[packing.buffer].kind;
    own.weight = static_cast<int>(part(kind).role.add(identity_of(kind, plan.source_of(packing))));
    own.buffer = 0;
  }
  std::vector<u64>& offsets = offsets_[&plan];
  offsets.resize(table.buffers.size());
  for (size_t b = 0; b < offsets.size(); ++b) {
    const Buffer& buffer = table.buffers[b];
    if (!buffer.is_packed()) continue;
    Part& home = part(buffer.kind);
    const auto [place, is_new] =
        placed.try_emplace({buffer.kind, buffer.rows, buffer.pitch, packings[b]},
                           static_cast<u64>(std::min(home.bytes, 1e18)));
    offsets[b] = place->second;
    if (!is_new) continue;
    home.bytes += static_cast<double>(round_up(buffer.rows * buffer.pitch, kBufferAlign));
    for (const Packing& packing : packings[b]) {
      home.targets.emplace(packing.weight, Target{packing, offsets[b]});
    }
  }
}

void Store::allocate(Device device) {
  device_ = device;
  for (Part* own : {&weights_, &state_})
    own->memory = Memory(device, static_cast<size_t>(own->bytes));
}

u64 Store::address(const PlanData& plan, int buffer) const {
  return reinterpret_cast<u64>(part(plan.table.buffers[buffer].kind).memory.data()) +
         offsets_.at(&plan)[buffer];
}

void Store::bind(Buffer::Kind kind, const TensorInfo& tensor, const void* data, Backend& backend,
                 Stream stream) {
  Part& home = part(kind);
  const size_t index = home.role.find(identity_of(kind, tensor), data);
  const auto on_host = [&](const void* from, size_t bytes) {
    std::vector<char> values(bytes);
    copy_bytes(device_, values.data(), from, bytes, stream);
    return values;
  };
  std::vector<char> copy;
  const auto readable = [&] {
    if (is_on_host(device_, data)) return static_cast<const char*>(data);
    if (copy.empty()) copy = on_host(data, tensor.bytes());
    return std::as_const(copy).data();
  };
  for (auto [at, end] = home.targets.equal_range(index); at != end; ++at) {
    const auto& [packing, offset] = at->second;
    char* target = home.memory.data() + offset;
    if (packing.layout == Packing::plain) {
      copy_bytes(device_, target, data, tensor.bytes(), stream);
    } else if (packing.layout == Packing::matrix) {
      for (int m = 0; m < packing.matrices; ++m) {
        backend.pack(matrix_job(packing, tensor, m, static_cast<const char*>(data), target),
                     stream);
      }
    } else if (packing.layout == Packing::span_scales) {
      std::vector<char> rows;
      for (int m = 0; m < packing.matrices; ++m) {
        backend.pack(scales_job(packing, tensor, m, readable(), target, rows), stream);
      }
    } else {  // Another weight may own the interleaved half of the buffer.
      const Buffer buffer = packed_buffer(packing, tensor);
      std::vector<char> packed = on_host(target, buffer.rows * buffer.pitch);
      pack_vector(packing, tensor, readable(), packed.data());
      copy_bytes(device_, target, packed.data(), packed.size(), stream);
    }
  }
  home.role.set_bound(index);
}

}  // namespace mpk
