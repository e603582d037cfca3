// Instantiates the device code as a generated source does, so that the linter sees all of it.
#include "runtime/kernel/worker.cuh"
#include "tasks/attention/append/task.cuh"
#include "tasks/attention/delta/task.cuh"
#include "tasks/attention/full/task.cuh"
#include "tasks/attention/heads/task.cuh"
#include "tasks/attention/mqa/task.cuh"
#include "tasks/attention/paged/task.cuh"
#include "tasks/attention/prompt/task.cuh"
#include "tasks/custom/task.cuh"
#include "tasks/gemm/dense/task.cuh"
#include "tasks/gemm/grouped/task.cuh"
#include "tasks/gemm/linear/task.cuh"
#include "tasks/gemm/matmul/task.cuh"
#include "tasks/gemm/outer/task.cuh"
#include "tasks/gemm/wide/task.cuh"
#include "tasks/moe/combine/task.cuh"
#include "tasks/moe/dispatch/task.cuh"
#include "tasks/moe/route/task.cuh"
#include "tasks/rowwise/cast/task.cuh"
#include "tasks/rowwise/clear/task.cuh"
#include "tasks/rowwise/copy/task.cuh"
#include "tasks/rowwise/delay/task.cuh"
#include "tasks/rowwise/embedding/task.cuh"
#include "tasks/rowwise/formula/task.cuh"
#include "tasks/rowwise/integers/task.cuh"
#include "tasks/rowwise/norm/task.cuh"
#include "tasks/sampling/advance/task.cuh"
#include "tasks/sampling/choose/task.cuh"
#include "tasks/sampling/logprobs/task.cuh"
#include "tasks/sampling/lookup/task.cuh"

using namespace mpk;
using DType::bf16, DType::f16, DType::f32, DType::i32, DType::fp8_e4m3, DType::fp6_e2m3,
    DType::fp4_e2m1, DType::ue8m0;

template <>
struct custom::Function<0> {
  static MPK_DEVICE void call(Block block, Input input, Output output, float factor) {
    output.set(block.row, block.thread, factor * input.get(block.row, block.thread));
  }
};

constexpr linear::Variant kWidened{bf16, 1,        32,       2,  0, 1,       0, 1, f32, bf16,
                                   0,    fp4_e2m1, fp8_e4m3, 16, 1, kAbsent, 0, 1, 2};
constexpr linear::Variant kFp8{fp8_e4m3, 16,       64,  1,   0, 0,   0,   0, f32, bf16,
                               0,        fp8_e4m3, f32, 128, 0, f32, 128, 0, 1};
constexpr linear::Variant kBlockScaled{fp6_e2m3, 8,        64,    1,  0, 0,     0,  0, f32, bf16,
                                       0,        fp4_e2m1, ue8m0, 32, 0, ue8m0, 32, 0, 0};

constexpr linear::Variant kIntegers{.type = f16,
                                    .batch_tile = 1,
                                    .weight_rows = 32,
                                    .stage_blocks = 2,
                                    .output = f16,
                                    .weights = DType::int4,
                                    .scales = f16,
                                    .group = 128,
                                    .zero_points = 1};

constexpr linear::Variant kLossless{.type = bf16,
                                    .batch_tile = 2,
                                    .weight_rows = 32,
                                    .stage_blocks = 2,
                                    .residual = f32,
                                    .output = bf16,
                                    .weights = bf16,
                                    .group = 192,
                                    .polls = 1,
                                    .widened_fold = 2};
constexpr linear::Variant kManyLossless{.type = bf16,
                                        .batch_tile = 64,
                                        .weight_rows = 64,
                                        .stage_blocks = 1,
                                        .output = bf16,
                                        .weights = bf16,
                                        .group = 128};

constexpr linear::Variant kGated{
    .type = bf16,
    .batch_tile = 1,
    .weight_rows = 64,
    .stage_blocks = 1,
    .gated = 1,
    .output = bf16,
    .gate = {3, {{formula::kGiven}, {formula::kGiven, 0, 0, 1}, {formula::kMultiply, 0, 1}}}};

constexpr formula::Walk kRows{bf16, 2, 512, 0, 0, 1, 1, {{512, 1}, {8, 512}}};
constexpr formula::Target kTarget{{bf16, 0, 512, 0, 0, 1, 1, {{512, 1}, {8, 512}}}, -1, 1};
constexpr formula::Program kShares{
    512, 0,       64,
    1,   8,       3,
    1,   {kRows}, {{formula::kRead}, {formula::kRowSum}, {formula::kDivide, 0, 1}}};

constexpr formula::Program kProduct{512, 0, 32, 1, 1, 1, 0, {}, {{formula::kGiven}}};

template <Config C>
using AllTasks = Worker<
    C, linear::Task<C, linear::Variant{bf16, 1, 32, 4, 0, 1, 1, 1, f32, bf16, 1}>,
    linear::Task<C, linear::Variant{f16, 64, 96, 1, 1, 0, 0, 0, f16, f32, 0}>,
    linear::Task<C, kBlockScaled>, linear::Task<C, kIntegers>, linear::Task<C, kLossless>,
    linear::Task<C, kManyLossless>, clear::Task<C, clear::Variant{}>,
    grouped::Task<C, grouped::Variant{grouped::kScheduled, 8, 2, 64, 4, 4, kWidened}>,
    grouped::Task<C, grouped::Variant{grouped::kScheduled, 8, 32, 64, 4, 2, kFp8}>,
    grouped::Task<C, grouped::Variant{grouped::kRouted, 8, 2, 64, 4, 4, kGated, f32, 1}>,
    combine::Task<C, combine::Variant{bf16, 2, 2, f32, 4, 0, f32, bf16, 1}>,
    dispatch::Task<C, dispatch::Variant{8, 2, {f32, 8, 2}}>,
    outer::Task<C, outer::Variant{64, 100, 1, {bf16, bf16, 64, 64, 1, 0, 0, f32, f32}}>,
    cast::Task<C, cast::Variant{bf16, fp6_e2m3, ue8m0, 32, 0, 1}>,
    cast::Task<C, cast::Variant{fp4_e2m1, f16, f32, 0, 1, 0}>,
    route::Task<C, route::Variant{{f32, 8, 2}, 1}>,
    attention::Task<C, attention::Variant{bf16, 128, 4, 1, 8, 0, 0, 2, 16, 1, 1, f32}>,
    attention::Task<C, attention::Variant{bf16, 256, 4, 1, 8,       0, 0, 2,  16, 1, 1,
                                          f32,  0,   0, 0, kAbsent, 1, 1, 64, 0,  1}>,
    attention::Task<C, attention::Variant{f16, 80, 3, 128, 4, 1, 1, 2, 2, 0, 0, f16}>,
    choose::Task<C, choose::Variant{f32, 4, 1, 0, 0, 0, 1, 1, 0, 8}>,
    choose::Task<C, choose::Variant{f32, 4, 1, 1, 0, 0, 1, 1, 1}>,
    logprobs::Task<C, logprobs::Variant{f32, 1}>,
    custom::Task<C, custom::Variant{0, 1, 1, 1, 2, 1, {{bf16, 8, 256}, {i32, 8, 256}}}>,
    advance::Task<C, advance::Variant{16, 8, 9, 1, 1, 1}>, lookup::Task<C, lookup::Variant{8}>,
    delta::Task<C, delta::Variant{bf16, 16, 32, 128, 128, 3, 1, 1}>,
    delay::Task<C, delay::Variant{16, 1}>, integers::Task<C, integers::Variant{1}>,
    copy::Task<C, copy::Variant{16, 1}>, embedding::Task<C, embedding::Variant{bf16, bf16, 0}>,
    heads::Task<C, heads::Variant{bf16, bf16, 1, 1, bf16}>,
    matmul::Task<C, matmul::Variant{bf16, f32, 32, 32, 1, 1, 1, kAbsent, f32}>,
    matmul::Task<C, matmul::Variant{f16, f16, 128, 64, 0, 0, 0, f32, f16}>,
    mqa::Task<C, mqa::Variant{fp8_e4m3, kAbsent, fp8_e4m3, f32, f32, f32, 64, 128, 2, 1, 0, 0}>,
    mqa::Task<C, mqa::Variant{fp4_e2m1, ue8m0, fp4_e2m1, ue8m0, bf16, f32, 16, 64, 1, 0, 64, 8}>,
    norm::Task<C, norm::Variant{bf16, f32, f16, 0, 1, f32}>,
    dense::Task<C, dense::Variant{{bf16, 512, 8, 16, 8}, kTarget, kShares, kProduct}>,
    full::Task<C, full::Variant{64, 64, 8, 72, f32, 64, 8, 8, kRows, kRows, kRows, kRows}>,
    formula::Task<C, formula::Variant{kTarget, kShares}>>;

constexpr linear::Variant kWide{.type = bf16,
                                .batch_tile = 64,
                                .weight_rows = 128,
                                .stage_blocks = 1,
                                .bias = 1,
                                .gated = 1,
                                .output = bf16,
                                .wide = 1,
                                .packed_input = 1,
                                .packed_output = 1};
constexpr linear::Variant kWideFp4{.type = bf16,
                                   .batch_tile = 64,
                                   .weight_rows = 128,
                                   .stage_blocks = 1,
                                   .residual = f32,
                                   .output = bf16,
                                   .exact_output = 1,
                                   .weights = fp4_e2m1,
                                   .scales = ue8m0,
                                   .group = 32,
                                   .line_scales = 1,
                                   .gathers = 2,
                                   .wide = 1};
constexpr append::Variant kHeads{{bf16, 128, 4, 1, 8, 1, 0, 0, 0, 1, 1, bf16}, 2};

template <Config C>
using WideTasks =
    Worker<C, wide::Task<C, wide::Variant{kWide}>,
           grouped::Task<C, grouped::Variant{grouped::kScheduled, 8, 900, 64, 4, 4, kWideFp4}>,
           append::Task<C, kHeads>, prompt::Task<C, prompt::Variant{kHeads, 64, 1}>,
           norm::Task<C, norm::Variant{bf16, bf16, bf16, 0, 0, kAbsent, 4, 1}>>;

extern "C" __global__ void run_wide(const Launch launch, const Bindings<3> bindings) {
  WideTasks<Config{
      .task_set = TaskSet::hopper, .bulk_copy = 1, .ring_bytes = 81920, .bindings = 3, .wide = 1}>::
      run(launch, bindings);
  WideTasks<Config{
      .task_set = TaskSet::ampere, .ring_bytes = 81920, .bindings = 3, .wide = 1}>::run(launch,
                                                                                        bindings);
}

constexpr Config kPlanConfig{TaskSet::hopper, 1, 81920, 49152, 4, 8192, 64, 3, 1, 1,
                             NarrowMma::none};
using PlanWorker = AllTasks<kPlanConfig>;
using EmulatingWorker =
    AllTasks<Config{TaskSet::ampere, 0, 81920, 49152, 0, 8192, 64, 3, 1, 0, NarrowMma::all}>;
#include "runtime/kernel/emulated_entry.cuh"
#include "runtime/kernel/lossless_entry.cuh"
#include "runtime/kernel/pack_entry.cuh"
#include "runtime/kernel/quantise_entry.cuh"
