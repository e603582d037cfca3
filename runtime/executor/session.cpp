#include "runtime/executor/session.h"

#include <algorithm>

#include "runtime/device/gpu.h"
#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"
#include "runtime/plan/packing.h"

namespace mpk {
namespace {

/// An idle worker may wait for nearly a whole run, so the deadline grows with the run.
int default_deadline_ms(const PlanData& plan) {
  return static_cast<int>(std::clamp(2000 + 20 * plan.estimate_us / 1000, 2000.0, 1e8));
}

}  // namespace

Session::Role::Role(std::string_view name, const std::vector<TensorInfo>& tensors)
    : name(name), tensors(tensors), bound(tensors.size()) {
  for (size_t i = 0; i < tensors.size(); ++i) index[tensors[i].name] = i;
}

size_t Session::Role::find(const TensorInfo& given, const void* data) const {
  const auto found = index.find(given.name);
  if (found == index.end()) fail("the plan has no {} named {}", name, quote(given.name));
  check_matches(name, tensors[found->second], given);
  if (data == nullptr) fail("{} {}: its pointer is null", name, quote(given.name));
  return found->second;
}

void Session::Role::check_all_bound() const {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!bound[i]) fail("{} {} is missing: it was not bound", name, quote(tensors[i].name));
  }
}

Session::Session(Plan plan, const SessionOptions& options)
    : plan_(std::move(plan)),
      device_(resolve(options.device)),
      inputs_("input", plan_.inputs()),
      weights_("weight", plan_.weights()),
      outputs_("output", plan_.outputs()),
      bindings_(this->plan().config.bindings) {
  const PlanData& data = this->plan();
  backend_ = device_ == Device::cpu
                 ? make_host_backend(options.order_seed)
                 : make_gpu_backend(data, options.deadline_ms.value_or(default_deadline_ms(data)));
  for (const Packing& packing : data.table.packings) packings_.emplace(packing.weight, &packing);
  allocate();
  load(data.table);
}

void Session::allocate() {
  const Table& table = plan().table;
  check_room(device_, table.bytes_of(Buffer::weight) + table.bytes_of(Buffer::workspace),
             "the model");
  u64 packed_bytes = 0;
  u64 workspace_bytes = 0;
  for (const Buffer& buffer : table.buffers) {
    Operand& operand = buffers_.emplace_back(Operand{0, static_cast<u32>(buffer.pitch), 0});
    if (buffer.kind == Buffer::input || buffer.kind == Buffer::output) {
      operand.binding = static_cast<u32>(binding_of(buffer.kind, buffer.tensor));
      continue;
    }
    u64& end = buffer.kind == Buffer::weight ? packed_bytes : workspace_bytes;
    operand.address = end;
    end += round_up(buffer.rows * buffer.pitch, 1024);
  }
  packed_ = Memory(device_, packed_bytes);
  workspace_ = Memory(device_, workspace_bytes);
  for (size_t b = 0; b < buffers_.size(); ++b) {
    if (buffers_[b].binding != 0) continue;
    const Memory& memory = table.buffers[b].kind == Buffer::weight ? packed_ : workspace_;
    buffers_[b].address += reinterpret_cast<u64>(memory.data());
  }
}

size_t Session::binding_of(Buffer::Kind kind, size_t tensor) const {
  return 1 + tensor + (kind == Buffer::output ? plan().inputs.size() : 0);
}

Operand Session::locate(int buffer) const {
  const Operand& operand = buffers_[buffer];
  return {operand.address + bindings_[operand.binding], operand.pitch, 0};
}

void Session::bind_weight(const TensorInfo& tensor, const void* data, Stream stream) {
  const size_t weight = weights_.find(tensor, data);
  for (auto [at, end] = packings_.equal_range(weight); at != end; ++at) {
    pack(*at->second, tensor, static_cast<const char*>(data), stream);
  }
  weights_.bound[weight] = true;
}

void Session::pack(const Packing& packing, const TensorInfo& weight, const char* data,
                   Stream stream) {
  const Operand target = buffers_[packing.buffer];
  if (packing.layout == Packing::plain) {
    copy_bytes(device_, target.row(0), data, weight.bytes(), stream);
  } else if (packing.layout == Packing::matrix) {
    backend_->pack(
        {reinterpret_cast<const u16*>(data + packing.first * row_bytes(weight)), target.row(0),
         target.pitch, 0, packing.count, static_cast<int>(columns_of(weight)), packing.interleave},
        stream);
  } else {  // Another weight may own the interleaved half of the buffer.
    std::vector<char> values(weight.bytes());
    std::vector<char> packed(target.pitch);
    copy_bytes(device_, values.data(), data, values.size(), stream);
    copy_bytes(device_, packed.data(), target.row(0), packed.size(), stream);
    pack_vector(packing, weight, values.data(), packed.data());
    copy_bytes(device_, target.row(0), packed.data(), packed.size(), stream);
  }
}

void Session::bind(Buffer::Kind kind, const TensorInfo& tensor, const void* data) {
  Role& role = kind == Buffer::input ? inputs_ : outputs_;
  const size_t index = role.find(tensor, data);
  const auto address = reinterpret_cast<u64>(data);
  in_context(fmt::format("{} {}", role.name, quote(tensor.name)), [&] {
    if (address % 16 != 0) fail("its address is not a multiple of 16");
    backend_->check_pointer(data);
  });
  bindings_[binding_of(kind, index)] = address;
  role.bound[index] = true;
  checked_ = false;
}

/// Tasks on different SMs would race on an output that shares bytes with another buffer.
void Session::check_no_overlap() const {
  for (size_t out = 0; out < outputs_.tensors.size(); ++out) {
    const u64 begin = bindings_[binding_of(Buffer::output, out)];
    const u64 end = begin + outputs_.tensors[out].bytes();
    for (const Buffer::Kind kind : {Buffer::input, Buffer::output}) {
      const Role& role = kind == Buffer::input ? inputs_ : outputs_;
      for (size_t i = 0; i < (kind == Buffer::input ? role.tensors.size() : out); ++i) {
        const u64 other = bindings_[binding_of(kind, i)];
        if (other < end && begin < other + role.tensors[i].bytes()) {
          fail("output {} overlaps {} {}", quote(outputs_.tensors[out].name), role.name,
               quote(role.tensors[i].name));
        }
      }
    }
  }
}

void Session::run(Stream stream, int live_rows) {
  if (live_rows < 0 || live_rows > plan().batch) {
    fail("{} live rows were asked for, but the plan's batch is {}", live_rows, plan().batch);
  }
  if (!checked_) {
    for (const Role* role : {&weights_, &inputs_, &outputs_}) role->check_all_bound();
    check_no_overlap();
    checked_ = true;
  }
  backend_->launch(bindings_, live_rows, stream);
}

}  // namespace mpk
