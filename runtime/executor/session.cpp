#include "runtime/executor/session.h"

#include <algorithm>
#include <utility>

#include "runtime/device/capture.h"
#include "runtime/device/gpu.h"
#include "runtime/io/fail.h"
#include "tasks/rowwise/clear/params.h"

namespace mpk {
namespace {

/// An idle worker may wait for nearly a whole run, so the deadline grows with the run.
int deadline_ms(const PlanData& plan) {
  return static_cast<int>(std::clamp(2000 + 20 * plan.estimate_us / 1000, 2000.0, 1e8));
}

}  // namespace

Session::Session(Plan plan, const SessionOptions& options, std::shared_ptr<Store> store)
    : held_(std::make_shared<Resources>(Resources{std::move(plan), nullptr, std::move(store)})),
      device_(resolve(options.device)),
      inputs_("input", held_->plan.inputs()),
      outputs_("output", held_->plan.outputs()),
      bindings_(this->plan().config.bindings) {
  const PlanData& data = this->plan();
  held_->backend = device_ == Device::cpu
                       ? make_host_backend(options.order_seed)
                       : make_gpu_backend(data, deadline_ms(data), options.mma_tolerance);
  if (!held_->store) {
    held_->store = std::make_shared<Store>(std::array{&data});
    check_room(device_,
               held_->store->bytes_of(Buffer::weight) + held_->store->bytes_of(Buffer::state) +
                   data.table.activation_bytes(),
               "the model");
    held_->store->allocate(device_);
  }
  allocate();
  load(data.table);
}

void Session::allocate() {
  const Table& table = plan().table;
  buffers_.resize(table.buffers.size());
  const auto lay_out = [&](Buffer::Kind kind) {
    u64 end = 0;
    for (size_t b = 0; b < buffers_.size(); ++b) {
      const Buffer& buffer = table.buffers[b];
      if (buffer.kind == kind)
        buffers_[b].address =
            std::exchange(end, end + round_up(buffer.rows * buffer.pitch, kBufferAlign));
    }
    Memory memory(device_, end);
    for (size_t b = 0; b < buffers_.size(); ++b) {
      if (table.buffers[b].kind == kind)
        buffers_[b].address += reinterpret_cast<u64>(memory.data());
    }
    return memory;
  };
  held_->constants = lay_out(Buffer::constant);
  held_->counters = lay_out(Buffer::counters);
  held_->workspace = lay_out(Buffer::workspace);
  held_->mailboxes = lay_out(Buffer::mailbox);
  held_->mailboxes.fill(clear::kEmpty);
  for (int b = 0; b < std::ssize(buffers_); ++b) {
    const Buffer& buffer = table.buffers[b];
    Operand& operand = buffers_[b];
    operand.pitch = static_cast<u32>(buffer.pitch);
    if (buffer.is_packed()) {
      operand.address = held_->store->address(plan(), b);
    } else if (buffer.kind == Buffer::constant) {
      copy_bytes(device_, operand.row(0), table.constants[buffer.tensor].data(), buffer.pitch);
    } else if (buffer.kind == Buffer::input || buffer.kind == Buffer::output) {
      operand.binding = static_cast<u32>(binding_of(buffer.kind, buffer.tensor));
    }
  }
}

size_t Session::binding_of(Buffer::Kind kind, size_t tensor) const {
  return 1 + tensor + (kind == Buffer::output ? plan().inputs.size() : 0);
}

Operand Session::locate(int buffer) const {
  const Operand& operand = buffers_[buffer];
  return {operand.address + bindings_[operand.binding], operand.pitch, 0};
}

char* Session::locate_state(std::string_view name) const {
  for (const Packing& packing : plan().table.packings) {
    if (plan().table.buffers[packing.buffer].kind == Buffer::state &&
        packing.layout == Packing::plain && plan().source_of(packing).name == name)
      return buffers_[packing.buffer].row(0);
  }
  return nullptr;
}

void Session::bind(Buffer::Kind kind, const TensorInfo& tensor, const void* data, Stream stream) {
  checked_ = false;
  if (kind == Buffer::weight || kind == Buffer::state) {
    held_->store->bind(kind, tensor, data, *held_->backend, stream);
    return;
  }
  Role& role = kind == Buffer::input ? inputs_ : outputs_;
  const size_t index = role.find(tensor, data);
  const auto address = reinterpret_cast<u64>(data);
  in_context(fmt::format("{} {}", role.name(), quote(tensor.name)), [&] {
    if (address % 16 != 0) fail("its address is not a multiple of 16");
    held_->backend->check_pointer(data);
  });
  bindings_[binding_of(kind, index)] = address;
  role.set_bound(index);
}

/// Tasks on different SMs would race on an output that shares bytes with another buffer.
void Session::check_no_overlap() const {
  for (size_t out = 0; out < outputs_.tensors().size(); ++out) {
    const u64 begin = bindings_[binding_of(Buffer::output, out)];
    const u64 end = begin + outputs_.tensors()[out].bytes();
    for (const Buffer::Kind kind : {Buffer::input, Buffer::output}) {
      const Role& role = kind == Buffer::input ? inputs_ : outputs_;
      for (size_t i = 0; i < (kind == Buffer::input ? role.tensors().size() : out); ++i) {
        const u64 other = bindings_[binding_of(kind, i)];
        if (other < end && begin < other + role.tensors()[i].bytes()) {
          fail("output {} overlaps {} {}", quote(outputs_.tensors()[out].name), role.name(),
               quote(role.tensors()[i].name));
        }
      }
    }
  }
}

/// A run that failed may have left counters halfway, and mailboxes full.
template <class Action>
void Session::recovering(const Action& action) try {
  action();
} catch (const RunError& cause) {
  try {
    held_->counters.fill(0);
    held_->mailboxes.fill(clear::kEmpty);
  } catch (const RunError&) {
    throw RunError(cause.what());  // After a kernel has been ended by force, every call fails.
  }
  throw;
}

void Session::run(Stream stream, int live_rows) {
  LiveItems live{};
  std::ranges::copy(plan().axes, live.of);
  live.of[0] = live_rows;
  run(stream, live);
}

void Session::run(Stream stream, const LiveItems& live, Loop loop) {
  for (size_t axis = 0; axis < plan().axes.size(); ++axis) {
    if (live.of[axis] < 0 || live.of[axis] > plan().axes[axis]) {
      fail("{} live rows were asked for, but the plan's {} is {}", live.of[axis],
           axis == 0 ? "batch" : "axis", plan().axes[axis]);
    }
  }
  // With no live row, nothing would write the flag.
  if (!plan().config.loops || live.of[0] == 0) loop.steps = 1;
  if (!checked_) {
    held_->store->weights().check_all_bound();
    inputs_.check_all_bound();
    outputs_.check_all_bound();
    check_no_overlap();
    checked_ = true;
  }
  if (device_ == Device::gpu) share_with_capture(stream, held_);
  recovering([&] { held_->backend->launch(bindings_, live, loop, stream); });
}

void Session::synchronize(Stream stream) {
  recovering([&] { held_->backend->synchronize(stream); });
}

}  // namespace mpk
