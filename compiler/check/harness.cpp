#include "compiler/check/harness.h"

#include <algorithm>

#include "runtime/io/fail.h"

namespace mpk {
namespace {

constexpr size_t kGuardBytes = 4096;
constexpr unsigned char kPoison = 0xff;  // NaN in every type.

std::shared_ptr<char[]> download(Device device, const char* from, size_t bytes) {
  std::shared_ptr<char[]> copy = std::make_unique_for_overwrite<char[]>(bytes);
  copy_bytes(device, copy.get(), from, bytes);
  return copy;
}

}  // namespace

Harness::Harness(const Plan& plan, const SessionOptions& options)
    : graph_(read_graph(PlanData::of(plan).source, PlanData::of(plan).dims)),
      session_(plan, options) {
  const Table& table = session_.plan().table;
  check_room(session_.device(), table.bytes_of(Buffer::input) + table.bytes_of(Buffer::output),
             "holding the inputs and outputs");
  for (const TensorInfo& input : plan.inputs()) {
    session_.bind(Buffer::input, input,
                  inputs_.emplace_back(session_.device(), input.bytes()).data());
  }
  for (const TensorInfo& output : plan.outputs()) {
    const Memory& memory =
        outputs_.emplace_back(session_.device(), output.bytes() + 2 * kGuardBytes);
    session_.bind(Buffer::output, output, memory.data() + kGuardBytes);
  }
}

void Harness::bind(Buffer::Kind kind, const std::vector<ValueId>& ids, const DataSource& data) {
  for (const ValueId id : ids) {
    const HostTensor tensor = data(graph_.values[id]);
    session_.bind(kind, tensor.info, tensor.data.get());
  }
}

void Harness::load_state(const DataSource& data) { bind(Buffer::state, graph_.states, data); }

void Harness::load(const DataSource& data) {
  bind(Buffer::weight, graph_.weights, data);
  load_state(data);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const HostTensor input = data(graph_.values[graph_.inputs[i]]);
    copy_bytes(session_.device(), inputs_[i].data(), input.data.get(), input.info.bytes());
  }
}

void Harness::poison() {
  for (Memory& output : outputs_) output.fill(kPoison);
  session_.poison();
}

void Harness::run(int live_rows) {
  poison();
  session_.run(nullptr, live_rows);
  session_.synchronize(nullptr);
}

void Harness::run_by_operation(int live_rows, const std::function<void(const Operation&)>& visit) {
  const Table& table = session_.plan().table;
  // No task waits for another of its operation, so a table of one operation needs no events.
  Table part{.workers = table.workers, .variants = table.variants};
  poison();
  try {
    for (const Operation& operation : table.operations) {
      part.operations = {operation};
      part.operations[0].first_task = 0;
      part.tasks.clear();
      for (const Task& task : std::span(table.tasks).subspan(operation.first_task, operation.tasks))
        part.tasks.push_back({.worker = task.worker, .tile = task.tile});
      session_.load(part);
      session_.run(nullptr, live_rows);
      session_.synchronize(nullptr);
      visit(operation);
    }
  } catch (...) {
    // After a kernel has been ended by force, this fails too, and would hide the cause.
    const std::exception_ptr cause = std::current_exception();
    try {
      session_.load(table);
    } catch (const RunError&) {
      std::rethrow_exception(cause);
    }
    throw;
  }
  session_.load(table);
}

std::vector<HostTensor> Harness::outputs() const {
  std::vector<HostTensor> tensors;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const TensorInfo& info = session_.plan().outputs[i];
    tensors.push_back(
        {info, download(session_.device(), outputs_[i].data() + kGuardBytes, info.bytes())});
  }
  return tensors;
}

bool Harness::untouched(size_t output, size_t live_bytes) const {
  const Memory& memory = outputs_[output];
  const auto bytes = download(session_.device(), memory.data(), memory.size());
  const auto poisoned = [&](size_t begin, size_t end) {
    return std::all_of(bytes.get() + begin, bytes.get() + end,
                       [](char byte) { return byte == static_cast<char>(kPoison); });
  };
  return poisoned(0, kGuardBytes) && poisoned(kGuardBytes + live_bytes, memory.size());
}

HostTensor Harness::result_of(const Operation& operation, ValueId id, int operand) const {
  const Value& value = graph_.values.at(id);
  const int index = operation.operands.at(operand);
  const Buffer& buffer = session_.plan().table.buffers.at(index);
  const bool packed = operation.packs_value && id == operation.value;
  const bool fits = packed ? is_half(value.dtype) &&
                                 columns_of(value) == buffer.rows * linear::kBlockK &&
                                 rows_of(value) * linear::kLineBytes <= buffer.pitch
                           : rows_of(value) <= buffer.rows && row_bytes(value) <= buffer.pitch;
  if (!fits) fail("the plan is damaged: {} does not fit its buffer", quote(value.name));
  const auto stored = download(session_.device(), session_.locate(index).row(0),
                               (packed ? buffer.rows : rows_of(value)) * buffer.pitch);
  const Operand matrix{reinterpret_cast<u64>(stored.get()), static_cast<u32>(buffer.pitch), 0};
  const std::shared_ptr<char[]> rows = std::make_unique_for_overwrite<char[]>(value.bytes());
  const i64 piece = packed ? 16 : row_bytes(value);
  for (int row = 0; row < rows_of(value); ++row) {
    for (i64 byte = 0; byte < row_bytes(value); byte += piece)
      std::copy_n(linear::address_of(matrix, packed, value.dtype, row, byte / 2), piece,
                  &rows[row * row_bytes(value) + byte]);
  }
  return {value, rows};
}

}  // namespace mpk
