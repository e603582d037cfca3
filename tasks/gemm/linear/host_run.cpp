// A linear task on the host.
#include <bit>

#include "tasks/common/dot.h"
#include "tasks/formats/numbers.h"
#include "tasks/gemm/linear/host.h"
#include "tasks/gemm/linear/lossless.h"
#include "tasks/rowwise/formula/rows.h"

namespace mpk::linear {
namespace {

int output_row(const Variant& v, const Descriptor& task, int row) {
  if (v.gathers == 0) return task.tile.row + row;
  return checked_index(get_integer(task.operands[kRows].row(0) + 4 * (task.tile.row + row)),
                       task.scalars[kLastRow] + 1);
}

float apply_gate(const Gate& g, float gate, float up) {
  if (g.step_count == 0) return host_silu(gate) * up;
  std::array<float, kMaxGateSteps> values{};
  for (int i = 0; i < g.step_count; ++i) {
    const auto [code, a, b, c] = g.steps[i];
    if (formula::is_function(code)) {
      formula::apply_each(code, &values[a], &values[b], &values[c], std::span(&values[i], 1));
    } else {
      values[i] = code == formula::kConstant ? std::bit_cast<float>(a) : c == 0 ? gate : up;
    }
  }
  return values[g.step_count - 1];
}

/// The tile's inputs as the tensor core would see them, and the scale of each row's sums.
struct Inputs {
  std::vector<float> values;
  std::vector<float> scales;
};

Inputs stage_inputs(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const i64 length = i64{tile.depth} * v.format().block_k();
  const i64 first = i64{tile.k} * v.format().block_k();
  Inputs inputs{std::vector<float>(tile.rows * length), std::vector<float>(tile.rows, 1)};
  const char* gain = task.operands[kGain].row(0);
  for (int r = 0; r < tile.rows; ++r) {
    const int source = output_row(v, task, r) / greater(v.gathers, 1);
    const char* row = task.operands[kInput].row(source);
    const i64 end = lesser(first + length, task.scalars[kDepth]);
    float squares = 0;
    for (i64 k = first; v.norm && k < end; ++k) {
      const float x = get_element(v.type, row, k);
      squares += x * x;
    }
    const float norm_scale = 1 / std::sqrt(squares / static_cast<float>(task.scalars[kDepth]) +
                                           std::bit_cast<float>(task.scalars[kEpsilon]));
    if (v.norms_sums()) inputs.scales[r] = norm_scale;
    for (i64 k = first; k < end; ++k) {
      float x =
          v.packed_input
              ? get_element(v.type, address_of(task.operands[kInput], true, v.type, source, k), 0)
              : get_element(v.type, row, k);
      if (v.norm) {
        const float factor = get_element(v.type, gain, k) + (v.plus_one ? 1.0F : 0);
        x = rounded(v.type, x * (v.norms_inputs() ? norm_scale : 1) * factor);
      } else if (v.input_scales != kAbsent) {
        const char* scales = task.operands[kInputScales].row(source / task.scalars[kRowsPerScale]);
        x *= get_element(v.input_scales, scales, k / task.scalars[kColumnsPerScale]);
      }
      inputs.values[r * length + k - first] = x;
    }
  }
  return inputs;
}

/// Reads the tile's part of a packed row.
class Unpacker {
 public:
  Unpacker(const Variant& v, const Descriptor& task)
      : type_(v.type),
        rounds_(v.rounds_scaled_weights()),
        format_(v.format()),
        task_(task),
        row_(static_cast<size_t>(task.tile.depth) * format_.block_k()) {
    if (format_.codes == kAbsent || format_.is_lossless()) return;
    deal_ = deal_of(format_);
    for (u32 code = 0; code < 1U << format_.bits(); ++code)
      values_[format_.placed(code) >> (is_integer() || format_.lane_bits < 16 ? 0 : kUnusedBits)] =
          from_narrow(format_.codes, code);
  }

  std::span<const float> operator()(int line) {
    for (int b = 0; b < task_.tile.depth; ++b) {
      const char* block = task_.operands[kWeights].row(task_.tile.k + b);
      float* to = &row_[static_cast<size_t>(b) * format_.block_k()];
      if (format_.codes == kAbsent && type_ == DType::bf16) {
        unpack_halves<from_bf16>(block, line, to);
      } else if (format_.codes == kAbsent) {
        unpack_halves<from_f16>(block, line, to);
      } else if (format_.is_lossless()) {
        restore(block, line, to);
      } else if (is_integer()) {
        unpack_codes<16>(block, line, to);
      } else if (format_.lane_bits == 16) {
        unpack_codes<16, kUnusedBits>(block, line, to);
      } else if (format_.lane_bits == 8) {
        unpack_codes<8>(block, line, to);
      } else {
        unpack_codes<4>(block, line, to);
      }
    }
    for (size_t k = 0; rounds_ && k < row_.size(); ++k) row_[k] = rounded(type_, row_[k]);
    return row_;
  }

 private:
  using Quad = u32 __attribute__((vector_size(16)));

  template <float (*Widen)(u16)>
  static void unpack_halves(const char* block, int line, float* to) {
    // A row takes a line from each of more blocks than a CPU's own prefetcher follows.
    for (const int chunk : {0, 4}) __builtin_prefetch(block + chunk_offset(line + 2, chunk));
    std::array<u16, 64> bits;
    for (int chunk = 0; chunk < 8; ++chunk)
      std::memcpy(&bits[8 * chunk], block + chunk_offset(line, chunk), 16);
    for (int i = 0; i < 64; ++i) to[i] = Widen(bits[i]);
  }

  void restore(const char* block, int line, float* to) const {
    for (int column = 0; column < block_k_; column += 8) {
      float values[8];
      lossless::restore_eight(lossless::format_with(block_k_), block, line, column, values);
      std::memcpy(to + column, values, sizeof values);
    }
  }

  [[nodiscard]] bool is_integer() const { return format_.codes == DType::int4; }

  /// No float's code reaches the lowest bits of a bf16.
  static constexpr int kUnusedBits = 4;

  template <int LaneBits, int UnusedBits = 0>
  void unpack_codes(const char* block, int line, float* to) const {
    const char* words = block + format_.code_offset(line, 0);
    for (float* next = to; next < to + block_k_; words += section_bytes_) {
      std::array<Quad, kLineRegisters> registers{};
      for (const Deal::Term& term : std::span(deal_.terms, deal_.count)) {
        Quad quad;
        std::memcpy(&quad, words + term.word * kLineBytes, sizeof quad);
        registers[term.target] |= rotated_left(quad, term.rotation) & term.mask;
      }
      for (const u32 word : std::bit_cast<std::array<u32, 4 * kLineRegisters>>(registers)) {
        for (int bit = 0; bit < 32; bit += LaneBits)
          *next++ = values_[(word >> bit) % (1U << LaneBits) >> UnusedBits];
      }
    }
    if (format_.scales == kAbsent) return;
    const char* scales = block + format_.scale_offset(line);
    for (int s = 0, group = format_.group; s * group < block_k_; ++s) {
      const float scale = get_element(format_.scales, scales, s);
      const float zero = format_.zero_points
                             ? get_element(format_.codes, block + format_.zero_offset(line), s)
                             : 0;
      for (int k = s * group; k < (s + 1) * group; k += 16) {
        for (int i = 0; i < 16; ++i) to[k + i] = (to[k + i] - zero) * scale;
      }
    }
  }

  DType type_;
  bool rounds_;
  Format format_;
  int block_k_ = format_.block_k();
  u32 section_bytes_ = format_.code_offset(0, format_.chunks());
  const Descriptor& task_;
  std::vector<float> row_;
  Deal deal_{};
  std::array<float, 1 << 12> values_;  ///< By what a lane holds.
};

}  // namespace

void run_on_host(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const Inputs inputs = stage_inputs(v, task);
  Unpacker unpack(v, task);
  const auto multiply = [&](int line, std::vector<float>& sums) {
    const std::span<const float> weights = unpack(line);
    const auto of_line = [&](int operand) {
      return get_element(DType::f32, task.operands[operand].row(0), line);
    };
    float scale = v.scaled ? std::bit_cast<float>(task.scalars[kScale]) : 1;
    for (int s = 0; s < v.line_scales; ++s) scale *= of_line(kLineScales + s);
    const float bias = v.bias ? of_line(kBias) : 0;
    for (int r = 0; r < tile.rows; ++r) {
      sums[r] =
          dot(weights, inputs.values.data() + r * weights.size()) * scale * inputs.scales[r] + bias;
    }
  };

  const auto [begin, end] = output_range(v, tile, task.scalars[kWidth]);
  const i64 shift = i64{tile.slice} * task.scalars[kSliceStride];
  std::vector<float> sums(tile.rows);
  std::vector<float> up(tile.rows);
  for (int column = begin; column < end; ++column) {
    multiply(packed_row(column, v.gated ? Interleave::gate : Interleave::none), sums);
    if (v.gated) multiply(packed_row(column, Interleave::up), up);
    for (int r = 0; r < tile.rows; ++r) {
      const auto row = [&](int operand) {
        return task.operands[operand].row(output_row(v, task, r));
      };
      float value = v.gated ? apply_gate(v.gate, sums[r], up[r]) : sums[r];
      if (v.residual != kAbsent) value += get_element(v.residual, row(kResidual), column);
      set_element(v.output,
                  address_of(task.operands[kOutput], v.packed_output, v.output,
                             output_row(v, task, r), shift + column),
                  0, value);
      if (v.exact_output) set_element(DType::f32, row(kExactOutput), column, value);
    }
  }
}

}  // namespace mpk::linear
