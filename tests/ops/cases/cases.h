// Graphs that exercise the ops. The op tests run them, and the kernel tests read their machine
// code.
#pragma once

#include <string>
#include <vector>

#include "runtime/io/json.h"
#include "tests/support/graphs.h"

namespace mpk::test {

/// A seeded graph of forks, joins and awkward sizes.
GraphCase random_case(int seed);
/// The same, with state that layers read and store, and attention over ragged rows.
GraphCase random_stateful_case(int seed);

/// The same case, with each weight that is a matrix marked as lossless.
GraphCase losslessly(GraphCase graph);
/// Linears, embeddings and experts whose weights are lossless,
std::vector<GraphCase> lossless_cases();
/// and those on a wide worker.
std::vector<GraphCase> wide_lossless_cases();

/// Chains of layers that are long enough for their tasks to poll.
std::vector<GraphCase> mailbox_cases();

struct AttentionShape {
  int head_size, group, key_heads;
  int sequences, rows;  ///< Rows of each sequence.
  int pages;            ///< Of each sequence.
  int window = 0;
  bool turns = true;  ///< With Q/K norm and RoPE.
  const char* type = "bf16";
  int workers = 132;
  bool ragged = false;
  bool causal = true, skip_first = false;
};

GraphCase attention_case(const AttentionShape& shape);

/// Heads of 512, a scale, sinks, partial RoPE, f32 gains, a value norm and a cache that is only
/// read, for a narrow worker or for a wide one.
std::vector<GraphCase> attention_option_cases(bool wide);
GraphCase with_fp8_cache(GraphCase attention, double key_scale, double value_scale);
std::vector<GraphCase> fp8_cache_cases(bool wide);

/// Graphs for a wide worker: products in each format and form, and attention in each layout.
std::vector<GraphCase> wide_product_cases();
std::vector<GraphCase> prompt_attention_cases();

/// Two attention layers on one cache. The second sees what the first has added.
GraphCase shared_cache_case();

/// One linear for each way in which a tile can be laid out, at this batch.
std::string tile_shapes_graph(int batch);

/// Graphs with each form of mul, scale, gelu_mul and layernorm.
std::vector<GraphCase> plain_op_cases();
/// `map` with each function, broadcast and length of row, and chains of it.
std::vector<GraphCase> map_cases();
/// Views, gathers, scatters, `matmul` and `conv1d`.
std::vector<GraphCase> view_cases();
/// Transformer layers of `attend` and of small linears, with whole and with split keys.
std::vector<GraphCase> small_layer_cases();
/// `sample` with all its fields, and `logprobs`.
std::vector<GraphCase> penalty_cases();

/// `lookup`, and `sample` and `advance` with drafts.
std::vector<GraphCase> draft_cases();

struct DeltaShape {
  int key_heads, heads, key_size, value_size;
  int sequences, rows;
  bool ragged = false;  ///< Each sequence then has two copies, too.
  const char* dtype = "bf16";
};
GraphCase delta_case(const DeltaShape& shape);
std::vector<GraphCase> delta_cases();

/// concat, slice, pad and shift, and `sample` as a drafter uses it.
std::vector<GraphCase> arrange_cases();
std::vector<GraphCase> delay_cases();

/// Graphs of batched_linear and prenorm_linear at awkward sizes, split and whole, among other ops.
std::vector<GraphCase> matmul_cases();

/// mqa_logits in every layout, format and size, several layers to a graph.
std::vector<GraphCase> mqa_cases();

/// Each way to store a weight, beside 16-bit and narrow inputs, at sizes that no block divides.
std::vector<GraphCase> narrow_cases();
/// Linears and experts with int4 weights: on a narrow worker, and on a wide one.
std::vector<GraphCase> integer_cases();
std::vector<GraphCase> wide_integer_cases();

/// Linears whose inputs are quantised on the way: FP8 by FP8, and with `all` each MMA of SM120.
std::string narrow_mma_graph(bool all);

/// The declarations of a weight and its scales, stored in one of these ways.
Json narrow_weight(const std::string& name, Shape shape, int way);
constexpr int kNarrowWays = 10;

/// Each form of grouped linear, over `kGroups` groups. The weights are bf16 if `way` is -1.
std::string grouped_forms_graph(int batch, int depth, int width, int way, bool narrow_input);
constexpr int kGroups = 5;
GraphCase with_group_biases(GraphCase forms);

/// Those forms in bf16 and in each narrow format, with rows that no tile divides.
std::vector<GraphCase> grouped_cases();

/// A router over eight experts, two chosen, for batches of 1, 8, 9 and 64.
std::vector<GraphCase> expert_cases();

}  // namespace mpk::test
