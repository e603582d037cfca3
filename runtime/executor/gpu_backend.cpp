// Loads a plan's cubin and launches its persistent kernel.
#include <algorithm>
#include <iostream>

#include "runtime/device/cuda.h"
#include "runtime/device/gpu.h"
#include "runtime/device/memory.h"
#include "runtime/executor/backend.h"
#include "runtime/kernel/launch.h"

namespace mpk {
namespace {

/// Weights reach the packing kernel in pieces of this size, so no second whole copy exists.
constexpr i64 kStagingBytes = i64{32} << 20;

/// The counter that aborts a run, and then the two at which the workers meet after a step.
constexpr int kFixedCounters = 3;

bool writes_flag(const Table& table, const Task& task) {
  const std::vector<int>& operands = table.operations[task.operation].operands;
  if (table.loop_flag == kNoBuffer || std::ranges::count(operands, table.loop_flag) == 0)
    return false;
  return std::ranges::any_of(table.accesses_of(task), [&](const Access& access) {
    return access.write && operands[access.operand] == table.loop_flag;
  });
}

void check_fits(const PlanData& plan, const Gpu& gpu) {
  if (plan.cubin.empty()) fail("the plan was compiled for the host executor, and has no kernel");
  if (plan.kernel_cc != gpu.cc) {
    fail("the plan is for another GPU: it was built for cc{}, but {} is cc{}; compile it again",
         plan.kernel_cc, gpu.name, gpu.cc);
  }
  if (plan.table.workers > gpu.sms) {
    fail("the plan has {} workers, but {} has {} SMs", plan.table.workers, gpu.name, gpu.sms);
  }
  if (shared_bytes(plan.config) > gpu.shared_bytes) {
    fail("the plan needs {} bytes of shared memory, but {} has {}", shared_bytes(plan.config),
         gpu.name, gpu.shared_bytes);
  }
}

cudaLibrary_t load_library(const PlanData& plan) {
  std::call_once(plan.loaded->once, [&] {
    cudaLibrary_t library = nullptr;
    check_cuda(
        cudaLibraryLoadData(&library, plan.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load the plan's kernel");
    plan.loaded->library = Owned<cudaLibrary_t, cudaLibraryUnload>(library);
  });
  return static_cast<cudaLibrary_t>(plan.loaded->library.get());
}

cudaKernel_t find_kernel(cudaLibrary_t library, const char* name) {
  cudaKernel_t kernel = nullptr;
  check_cuda(cudaLibraryGetKernel(&kernel, library, name), "find the plan's kernel");
  return kernel;
}

/// Warps that take registers from others would wait for ever if the kernel had not got them all.
void check_owns_registers(cudaKernel_t kernel, int threads) {
  constexpr int kRegisters = 65536;
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "inspect the plan's kernel");
  if (const int share = kRegisters / threads / 8 * 8; attributes.numRegs < share)
    fail("the plan's kernel has {} registers a thread, not {}", attributes.numRegs, share);
}

bool mmas_differ(cudaLibrary_t library, float tolerance) {
  const Memory flag = Memory::shared_with(Device::gpu, sizeof(int));
  char* differs = flag.data();
  void* arguments[] = {&tolerance, static_cast<void*>(&differs)};
  constexpr const char* kAction = "compare the narrow MMAs with their emulations";
  check_cuda(cudaLaunchKernel(find_kernel(library, "mpk_compare_mmas"), dim3(1), dim3(256),
                              arguments, 0, cudaStreamPerThread),
             kAction);
  check_cuda(cudaStreamSynchronize(cudaStreamPerThread), kAction);
  return *differs != 0;
}

template <class T>
Memory upload(const std::vector<T>& items) {
  Memory memory(Device::gpu, items.size() * sizeof(T));
  copy_bytes(Device::gpu, memory.data(), items.data(), items.size() * sizeof(T),
             cudaStreamPerThread);
  return memory;
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(const PlanData& plan, int deadline_ms, float mma_tolerance)
      : gpu_(require_gpu()),
        shared_bytes_(shared_bytes(plan.config)),
        threads_(worker_threads(plan.config)),
        deadline_ms_(deadline_ms),
        traces_(plan.config.traces) {
    check_fits(plan, gpu_);
    library_ = load_library(plan);
    const bool falls_back =
        plan.config.narrow_mma != NarrowMma::none && mmas_differ(library_, mma_tolerance);
    if (falls_back) {
      std::cerr << "mpk: warning: a narrow MMA on " << gpu_.name
                << " disagrees with its emulation, so the slower emulations run instead\n";
    }
    worker_ = find_kernel(library_, falls_back ? "mpk_emulating_worker" : "mpk_worker");
    check_cuda(
        cudaFuncSetAttribute(worker_, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes_),
        "reserve shared memory");
    if (shifts_registers(plan.config)) check_owns_registers(worker_, threads_);
    faults_ = Memory::shared_with(Device::gpu, plan.table.workers * sizeof(Fault));
  }

  void load(const Table& table, std::span<const Operand> buffers) override {
    table_ = &table;
    const size_t workers = table.workers;
    std::vector<size_t> lengths(workers);
    for (const Task& task : table.tasks) ++lengths[task.worker];
    std::vector<Descriptor> lists((std::ranges::max(lengths) + 1) * workers,
                                  {.variant = kEndOfList});
    std::ranges::fill(lengths, 0);
    std::vector<int> previous_operation(workers);
    std::vector<int> signalling_operation(table.events.size());  // The last.
    for (int t = 0; t < std::ssize(table.tasks); ++t) {
      const Task& task = table.tasks[t];
      Descriptor& entry = lists[lengths[task.worker]++ * workers + task.worker];
      entry = describe(table, t, buffers);
      entry.overlaps = task.wait == kNoEvent ||
                       signalling_operation[task.wait] < previous_operation[task.worker];
      previous_operation[task.worker] = task.operation;
      for (const int event : table.signals_of(task)) signalling_operation[event] = task.operation;
      if (writes_flag(table, task)) flag_worker_ = task.worker;
    }
    if (table.loop_flag != kNoBuffer) flag_binding_ = buffers[table.loop_flag].binding;
    tasks_ = upload(lists);
    signals_ = upload(table.signals);
    if (traces_) times_ = Memory(Device::gpu, table.tasks.size() * sizeof(TaskTimes));
    counters_ =
        Memory(Device::gpu, (kFixedCounters + workers + table.events.size()) * sizeof(Counter));
  }

  void check_pointer(const void* pointer) const override {
    cudaPointerAttributes where{};
    check_cuda(cudaPointerGetAttributes(&where, pointer), "inspect a pointer");
    if (where.devicePointer != pointer ||
        (where.type == cudaMemoryTypeDevice && where.device != gpu_.ordinal)) {
      fail("it is not in the memory of GPU {}", gpu_.ordinal);
    }
  }

  void pack(const linear::PackJob& job, Stream stream) override {
    for_each_staged(job, stream,
                    [&](const linear::PackJob& rows) { launch_packer("mpk_pack", rows, stream); });
  }

  void pack(const linear::lossless::PackJob& job, std::vector<Memory>& spills,
            Stream stream) override {
    if (spill_count_.size() == 0) spill_count_ = Memory(Device::gpu, sizeof(u32));
    for_each_staged(job, stream, [&](linear::lossless::PackJob rows) {
      rows.spill_count = reinterpret_cast<u32*>(spill_count_.data());
      check_cuda(cudaMemsetAsync(rows.spill_count, 0, sizeof(u32), stream), "pack a weight");
      launch_packer("mpk_pack_losslessly", rows, stream);
      u32 count = 0;
      copy_bytes(Device::gpu, &count, rows.spill_count, sizeof count, stream);
      if (count == 0) return;
      rows.spills = spills.emplace_back(Device::gpu, count * rows.spill_bytes()).data();
      launch_packer("mpk_pack_losslessly", rows, stream);
    });
  }

  void quantise(const QuantiseJob& job, Stream stream) override {
    check_device();
    constexpr const char* kAction = "quantise a weight";
    void* arguments[] = {const_cast<QuantiseJob*>(&job)};
    check_cuda(cudaLaunchKernel(find_kernel(library_, "mpk_quantise"),
                                dim3(ceil_div(job.pieces(), 256)), dim3(256), arguments, 0, stream),
               kAction);
    check_cuda(cudaStreamSynchronize(stream), kAction);
  }

  void launch(std::span<const u64> bindings, const LiveItems& live_items, const Loop& loop,
              Stream stream) override {
    check_device();
    if (faulted()) synchronize(stream);
    auto* counters = reinterpret_cast<Counter*>(counters_.data());
    if (loop.steps > 1)
      check_cuda(cudaMemsetAsync(counters + 1, 0, 2 * sizeof(Counter), stream), "start a loop");
    Launch launch{.tasks = reinterpret_cast<const Descriptor*>(tasks_.data()),
                  .signals = reinterpret_cast<const int*>(signals_.data()),
                  .events = counters + kFixedCounters + table_->workers,
                  .runs = counters + kFixedCounters,
                  .aborted = counters,
                  .faults = faults().data(),
                  .live_items = live_items,
                  .deadline_ms = deadline_ms_,
                  .loop = loop,
                  .flag = reinterpret_cast<const int*>(bindings[flag_binding_]),
                  .flag_worker = flag_worker_,
                  .arrivals = counters + 1,
                  .times = reinterpret_cast<TaskTimes*>(times_.data())};
    void* arguments[] = {&launch, const_cast<u64*>(bindings.data())};
    // A cooperative launch starts all workers together, or fails.
    check_cuda(cudaLaunchCooperativeKernel(worker_, dim3(table_->workers), dim3(threads_),
                                           arguments, shared_bytes_, stream),
               "launch the kernel");
  }

  [[nodiscard]] bool is_running(Stream stream) const override {
    return cudaStreamQuery(stream) == cudaErrorNotReady;
  }

  [[nodiscard]] bool faulted() const override {
    return std::ranges::any_of(faults(), [](const Fault& f) { return f.kind != Fault::none; });
  }

  void synchronize(Stream stream) override {
    const cudaError_t status = cudaStreamSynchronize(stream);
    // A task that outlasts its deadline may end the kernel by force, after the fault is noted.
    if (status != cudaSuccess && faulted()) check_cuda(status, "go on, since " + describe_fault());
    check_cuda(status, "finish the run");
    if (!faulted()) return;
    const std::string cause = describe_fault();
    faults_.fill(0);
    counters_.fill(0);
    throw RunError(cause);
  }

  [[nodiscard]] std::vector<TaskTimes> times() const override {
    std::vector<TaskTimes> times(times_.size() / sizeof(TaskTimes));
    copy_bytes(Device::gpu, times.data(), times_.data(), times_.size());
    return times;
  }

 private:
  /// Calls `pack` with a job for each run of rows, once those are on the GPU, and waits for all.
  template <class Job, class Pack>
  void for_each_staged(const Job& job, Stream stream, const Pack& pack) {
    check_device();
    const i64 row_bytes = job.source_pitch();
    const i64 most_rows = round_up(ceil_div(kStagingBytes, row_bytes), linear::kRowGroup);
    const int step = static_cast<int>(std::min<i64>(job.rows, most_rows));
    if (staging_.size() < static_cast<size_t>(step * row_bytes)) {
      staging_ = Memory(Device::gpu, step * row_bytes);
    }
    for (int row = 0; row < job.rows; row += step) {
      Job piece = job;
      piece.source = staging_.data();
      piece.first_row += row;
      piece.rows = std::min(step, job.rows - row);
      copy_bytes(Device::gpu, staging_.data(), job.source + row * row_bytes, piece.rows * row_bytes,
                 stream);
      pack(piece);
    }
    check_cuda(cudaStreamSynchronize(stream), "pack a weight");
  }

  /// Small blocks spread a job of few pieces over all SMs.
  template <class Job>
  void launch_packer(const char* name, Job job, Stream stream) const {
    void* arguments[] = {&job};
    check_cuda(cudaLaunchKernel(find_kernel(library_, name), dim3(32 * gpu_.sms), dim3(64),
                                arguments, 0, stream),
               "pack a weight");
  }

  [[nodiscard]] std::span<Fault> faults() const {
    return {reinterpret_cast<Fault*>(faults_.data()), static_cast<size_t>(table_->workers)};
  }

  /// One stall makes later tasks late too, so the earliest is the cause.
  [[nodiscard]] std::string describe_fault() const {
    const Fault& first = *std::ranges::min_element(faults(), {}, [](const Fault& f) {
      return std::tuple(f.kind == Fault::none, f.kind, f.task);
    });
    if (first.kind == Fault::index) return describe_bad_index(*table_, first.task, first.seen);
    std::string cause = "the SMs did not all finish a step of the decode loop";
    if (first.kind == Fault::event) cause = describe_wait(*table_, first.task, first.seen);
    if (first.kind == Fault::pipeline)
      cause = table_->name_of(first.task) + " stalled inside its SM";
    return fmt::format("the run missed its deadline of {} ms: {}", deadline_ms_, cause);
  }

  void check_device() const {
    int current = 0;
    check_cuda(cudaGetDevice(&current), "read the current GPU");
    if (current != gpu_.ordinal) {
      fail("the executor belongs to GPU {}, but GPU {} is current", gpu_.ordinal, current);
    }
  }

  Gpu gpu_;
  int shared_bytes_;
  int threads_;
  int deadline_ms_;
  bool traces_;
  const Table* table_ = nullptr;
  u32 flag_binding_ = 0;
  int flag_worker_ = 0;
  cudaKernel_t worker_ = nullptr;
  cudaLibrary_t library_ = nullptr;
  Memory faults_, tasks_, signals_, counters_, times_, staging_, spill_count_;
};

}  // namespace

std::unique_ptr<Backend> make_gpu_backend(const PlanData& plan, int deadline_ms,
                                          float mma_tolerance) {
  return std::make_unique<GpuBackend>(plan, deadline_ms, mma_tolerance);
}

}  // namespace mpk
