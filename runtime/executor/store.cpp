#include "runtime/executor/store.h"

#include <utility>

#include "runtime/io/fail.h"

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

void Store::place_rows(Target& place, const TensorInfo& tensor, const RowRange& rows, char* target,
                       Backend& backend, Stream stream) const {
  const Packing& packing = place.packing;
  if (packing.layout == Packing::plain) {
    const i64 pitch = row_bytes(tensor);
    copy_bytes(device_, target + rows.first * pitch, rows.data, rows.count * pitch, stream);
    return;
  }
  // The rows point to the old spills until all are packed again.
  const auto old_spills = std::ssize(place.spills);
  for (const linear::PackJob& job : matrix_jobs(packing, tensor, rows, target)) {
    if (job.format.is_lossless()) {
      backend.pack({job.source, job.packed, job.pitch, job.first_row, job.rows, job.depth,
                    job.interleave, job.format.block_k()},
                   place.spills, stream);
    } else {
      backend.pack(job, stream);
    }
  }
  place.spills.erase(place.spills.begin(), place.spills.begin() + old_spills);
}

void Store::place_vector(const Packing& packing, const TensorInfo& tensor, const void* data,
                         char* target, Stream stream) const {
  // Another weight may own the interleaved half of the buffer.
  const Buffer buffer = packed_buffer(packing, tensor);
  std::vector<char> packed(buffer.rows * buffer.pitch);
  copy_bytes(device_, packed.data(), target, packed.size(), stream);
  pack_vector(packing, tensor, data, packed.data());
  copy_bytes(device_, target, packed.data(), packed.size(), stream);
}

void Store::bind(Buffer::Kind kind, const TensorInfo& tensor, const void* data, Backend& backend,
                 Stream stream) {
  Part& home = part(kind);
  const size_t index = home.role.find(identity_of(kind, tensor), data);
  // If this fails, a lossless matrix may point to spills that it never got.
  home.role.set_bound(index, false);
  std::vector<char> copy;
  const auto readable = [&] {
    if (is_on_host(device_, data)) return static_cast<const char*>(data);
    if (copy.empty()) {
      copy.resize(tensor.bytes());
      copy_bytes(device_, copy.data(), data, copy.size(), stream);
    }
    return std::as_const(copy).data();
  };
  for (auto [at, end] = home.targets.equal_range(index); at != end; ++at) {
    const auto& [packing, offset, spills] = at->second;
    char* target = home.memory.data() + offset;
    if (packing.layout == Packing::plain || packing.layout == Packing::matrix) {
      place_rows(at->second, tensor, {static_cast<const char*>(data), 0, rows_of(tensor)}, target,
                 backend, stream);
    } else if (packing.is_among_codes()) {
      std::vector<char> rows;
      for (int m = 0; m < packing.matrices; ++m) {
        backend.pack(scales_job(packing, tensor, m, readable(), target, rows), stream);
      }
    } else {
      place_vector(packing, tensor, readable(), target, stream);
    }
  }
  home.role.set_bound(index);
}

void Store::bind_finite_rows(const TensorInfo& tensor, const RowRange& rows, Backend& backend,
                             Stream stream) {
  const size_t index = weights_.role.find(tensor, rows.data);
  const bool are_last = rows.first + rows.count == rows_of(tensor);
  for (auto [at, end] = weights_.targets.equal_range(index); at != end; ++at) {
    const auto& [packing, offset, spills] = at->second;
    char* target = weights_.memory.data() + offset;
    if (packing.layout == Packing::plain || packing.layout == Packing::matrix) {
      place_rows(at->second, tensor, rows, target, backend, stream);
    } else if (packing.layout != Packing::nan_marks) {
      fail("weight {} serves as scales, so it cannot be quantised", quote(tensor.name));
    } else if (are_last) {
      place_vector(packing, tensor, nullptr, target, stream);
    }
  }
  if (are_last) weights_.role.set_bound(index);
}

}  // namespace mpk
