#include "tools/python/core/runner.h"

#include <nanobind/stl/filesystem.h>

#include "compiler/graph/fields.h"
#include "runtime/device/gpu.h"
#include "runtime/executor/bind_file.h"
#include "tools/python/core/gil.h"
#include "tools/python/core/view.h"

namespace mpk::python {

Runner::Runner(const Plan& plan, Device device)
    : session_(plan, {.device = device}),
      gpu_(session_.device() == Device::gpu ? require_gpu().ordinal : -1) {
  const PlanData& data = session_.plan();
  for (const TensorInfo& tensor : data.inputs) slots_.push_back({Buffer::input, &tensor});
  for (const TensorInfo& tensor : data.outputs) slots_.push_back({Buffer::output, &tensor});
  for (const TensorInfo& tensor : data.weights) packed_[tensor.name] = {Buffer::weight, &tensor};
  for (const TensorInfo& tensor : data.states) packed_[tensor.name] = {Buffer::state, &tensor};
}

void Runner::bind(const std::string& name, nb::handle array, nb::handle exporter, u64 stream) {
  if (!packed_.contains(name)) fail_unknown("weight or state", name, keys_of(packed_));
  const Slot& slot = packed_.at(name);
  const View view(slot.kind, *slot.tensor, array, exporter);
  if (view.gpu() >= 0) view.check_is_on(gpu_);
  const WithoutGil released;
  const std::scoped_lock lock(mutex_);
  std::vector<char> spare;
  session_.bind(slot.kind, *slot.tensor, view.packed(spare), reinterpret_cast<Stream>(stream));
}

std::vector<std::string> Runner::bind_file(const std::filesystem::path& path, u64 stream) {
  const WithoutGil released;
  const std::scoped_lock lock(mutex_);
  return mpk::bind_file(session_, path, reinterpret_cast<Stream>(stream));
}

void Runner::run(const nb::list& arrays, nb::handle exporter, bool staged, u64 stream, int rows) {
  std::vector<View> views;
  views.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    const nb::object array = arrays[views.size()];
    views.emplace_back(slot.kind, *slot.tensor, array, exporter).check_is_on(staged ? -1 : gpu_);
  }
  const WithoutGil released;
  const std::scoped_lock lock(mutex_);
  const auto queue = reinterpret_cast<Stream>(stream);
  const Device device = session_.device();
  for (size_t i = 0; i < slots_.size(); ++i) {
    Slot& slot = slots_[i];
    if (staged && slot.staging.data() == nullptr)
      slot.staging = Memory(device, slot.tensor->bytes());
    // An output's rows that are not live keep their values.
    if (staged && (slot.kind == Buffer::input || rows != plan().batch())) {
      std::vector<char> spare;
      copy_bytes(device, slot.staging.data(), views[i].packed(spare), slot.tensor->bytes(), queue);
    }
    point(slot, staged ? slot.staging.data() : views[i].data());
  }
  session_.run(queue, rows);
  if (!staged) return;
  session_.synchronize(queue);
  for (size_t i = plan().inputs.size(); i < slots_.size(); ++i)
    views[i].fill_from(device, slots_[i].staging.data(), queue);
}

/// Binding asks the driver about the address, which a repeated call need not pay for.
void Runner::point(Slot& slot, const void* data) {
  if (data != slot.bound || data == nullptr) session_.bind(slot.kind, *slot.tensor, data);
  slot.bound = data;
}

void Runner::synchronize(u64 stream) {
  const WithoutGil released;
  const std::scoped_lock lock(mutex_);
  session_.synchronize(reinterpret_cast<Stream>(stream));
}

void save_tensors(const std::filesystem::path& path, const nb::list& entries) {
  std::vector<HostTensor> tensors;
  for (const nb::handle entry : entries) {
    const auto tensor = nb::cast<TensorInfo>(entry[0]);
    if (entry[2].is_none()) {
      tensors.push_back(tensor_as(Safetensors(nb::cast<std::filesystem::path>(entry[1])), tensor));
      continue;
    }
    const View view(Buffer::weight, tensor, entry[1], entry[2]);
    view.check_is_on(-1);
    std::vector<char> spare;
    const std::shared_ptr<char[]> bytes = std::make_unique_for_overwrite<char[]>(tensor.bytes());
    std::copy_n(view.packed(spare), tensor.bytes(), bytes.get());
    tensors.push_back({tensor, bytes});
  }
  const WithoutGil released;
  save_safetensors(path, tensors);
}

}  // namespace mpk::python
