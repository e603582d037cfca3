// All of them pack eight numbers from 0 to 15 into an I32, from its lowest bits up. For N rows of K
// values in G groups:
//
//                        codes        zero points   scales
//   compressed-tensors   [N, K / 8]   [N / 8, G]    [N, G]
//   GPTQ                 [K / 8, N]   [G, N / 8]    [G, N]
//   AWQ                  [K, N / 8]   [G, N / 8]    [G, N]
#include "runtime/checkpoint/integers.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

constexpr i64 kLargestGroup = 128;
/// Among the stored numbers, that which int4 calls 0.
constexpr u32 kMiddle = 8;

/// Stored I32s, as a matrix of numbers.
struct Nibbles {
  HostTensor words;
  bool packs_rows = false;   ///< A word holds eight rows of the matrix, not eight of its columns.
  bool transposed = false;   ///< The words' first size goes with the matrix's columns.
  bool interleaved = false;  ///< A word has the even ones first.
  u32 added = 0;             ///< To each word.

  [[nodiscard]] u32 at(i64 row, i64 column) const {
    i64& packed = packs_rows ? row : column;
    const i64 place = interleaved ? packed % 2 * 4 + packed % 8 / 2 : packed % 8;
    packed /= 8;
    const i64 index = transposed ? column * width + row : row * width + column;
    return (static_cast<u32>(get_integer(words.data.get() + 4 * index)) + added) >> 4 * place & 15;
  }

  void expect(i64 rows, i64 columns) const {
    Shape shape{packs_rows ? ceil_div(rows, 8) : rows, packs_rows ? columns : ceil_div(columns, 8)};
    if (transposed) std::swap(shape[0], shape[1]);
    if (words.info.dtype != DType::i32 || words.info.shape != shape) {
      fail("tensor {} is {}, but 4-bit integers would be i32 {}; no other width is supported",
           quote(words.info.name), type_and_shape(words.info), to_string(shape));
    }
  }

  i64 width = words.info.shape.back();
};

struct IntegerMatrix {
  i64 rows = 0, columns = 0;
  Nibbles codes;
  std::optional<Nibbles> zeros;
  HostTensor scales;
  bool transposed_scales = false;
  std::optional<HostTensor> column_groups;

  [[nodiscard]] i64 groups() const { return scales.info.shape[transposed_scales ? 0 : 1]; }
};

/// The tensors of one module.
class ModuleTensors {
 public:
  ModuleTensors(TensorFiles& files, std::string name) : files_(files), name_(std::move(name)) {}

  std::optional<HostTensor> take_any(const char* part) {
    const auto found = files_.extract(name_ + part);
    if (!found) return std::nullopt;
    return found.mapped()->integers_as_floats(found.key());
  }

  HostTensor take(const char* part, size_t rank = 2) {
    const std::optional<HostTensor> tensor = take_any(part);
    if (!tensor) fail("tensor {} is missing", quote(name_ + part));
    if (tensor->info.shape.size() != rank) {
      fail("tensor {} is {}, but must have rank {}", quote(tensor->info.name),
           type_and_shape(tensor->info), rank);
    }
    return *tensor;
  }

 private:
  TensorFiles& files_;
  std::string name_;
};

i64 integer_at(const HostTensor& vector, i64 index) {
  if (vector.info.dtype == DType::i32) return get_integer(vector.data.get() + 4 * index);
  const float value = get_element(vector.info.dtype, vector.data.get(), index);
  return std::abs(value) <= kMaxSize ? static_cast<i64>(value) : -1;
}

IntegerMatrix from_compressed_tensors(ModuleTensors module) {
  const HostTensor shape = module.take("weight_shape", 1);
  IntegerMatrix matrix{.rows = integer_at(shape, 0),
                       .columns = integer_at(shape, shape.info.shape[0] - 1),
                       .codes = {module.take("weight_packed")},
                       .scales = module.take("weight_scale"),
                       .column_groups = module.take_any("weight_g_idx")};
  if (const auto zeros = module.take_any("weight_zero_point"))
    matrix.zeros = Nibbles{.words = *zeros, .packs_rows = true};
  return matrix;
}

IntegerMatrix from_gptq_or_awq(ModuleTensors module, const Json& scheme) {
  const bool is_awq = get(scheme, "quant_method") == "awq";
  if (!is_awq && get(scheme, "quant_method") != "gptq")
    fail(R"(it has a qweight, but the "quant_method" in its config is not "gptq" or "awq")");
  // GPTQ's first format subtracts 1 from each zero point of a word at once, borrows included.
  const bool is_first = !is_awq && get(scheme, "checkpoint_format") != "gptq_v2" &&
                        get(scheme, "format") != "gptq_v2";
  const HostTensor codes = module.take("qweight");
  const HostTensor scales = module.take("scales");
  return {.rows = scales.info.shape[1],
          .columns = codes.info.shape[0] * (is_awq ? 1 : 8),
          .codes = {codes, is_awq, true, is_awq},
          .zeros = Nibbles{module.take("qzeros"), true, true, is_awq, is_first ? 0x11111111U : 0},
          .scales = scales,
          .transposed_scales = true,
          .column_groups = module.take_any("g_idx")};
}

/// The columns in each group but the last.
i64 group_size_of(const IntegerMatrix& matrix) {
  const TensorInfo& scales = matrix.scales.info;
  if (is_float(scales.dtype) && scales.shape[matrix.transposed_scales ? 1 : 0] == matrix.rows) {
    if (matrix.groups() == 1) return matrix.columns;
    for (i64 size = 16; size < matrix.columns; size *= 2) {
      if (ceil_div(matrix.columns, size) == matrix.groups()) return size;
    }
  }
  fail("tensor {} is {}, which is not a float for each row or group of a {} x {} matrix",
       quote(scales.name), type_and_shape(scales), matrix.rows, matrix.columns);
}

/// The columns, group after group. It is empty if they are stored so.
std::vector<int> order_of(const IntegerMatrix& matrix, i64 group_size) {
  if (!matrix.column_groups) return {};
  const HostTensor& groups = *matrix.column_groups;
  if (groups.info.shape != Shape{matrix.columns}) {
    fail("tensor {} is {}, but its matrix has {} columns", quote(groups.info.name),
         type_and_shape(groups.info), matrix.columns);
  }
  const auto group_of = [&](int column) { return integer_at(groups, column); };
  std::vector<int> order(matrix.columns);
  std::iota(order.begin(), order.end(), 0);
  // compressed-tensors leaves -1 where it did not reorder.
  if (std::ranges::all_of(order, [&](int column) { return group_of(column) == -1; })) return {};
  std::ranges::stable_sort(order, {}, group_of);
  for (i64 k = 0; k < matrix.columns; ++k) {
    if (group_of(order[k]) != k / group_size)
      fail("tensor {} does not make groups of {} columns", quote(groups.info.name), group_size);
  }
  return std::ranges::is_sorted(order) ? std::vector<int>() : order;
}

/// Column k is the stored column `source[k]`.
LazyTensor as_int4(const Nibbles& stored, i64 rows, const std::vector<int>& source) {
  const TensorInfo info{"", DType::int4, {rows, std::ssize(source)}};
  return {info, [=] {
            // In tiles, so that both sides stay in cache.
            constexpr i64 kTile = 64;
            const i64 columns = info.shape[1];
            std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(info.bytes());
            parallel_for(ceil_div(rows, kTile), 1, [&](i64 begin, i64 end) {
              for (i64 top = begin * kTile; top < end * kTile; top += kTile) {
                for (i64 left = 0; left < columns; left += kTile) {
                  for (i64 row = top; row < lesser(top + kTile, rows); ++row) {
                    set_codes(DType::int4, data.get() + row * row_bytes(info), left,
                              lesser(left + kTile, columns),
                              [&](i64 k) { return stored.at(row, source[k]) ^ kMiddle; });
                  }
                }
              }
            });
            return data;
          }};
}

LazyTensor scales_by_row(const IntegerMatrix& matrix, const std::vector<int>& source) {
  const TensorInfo info{"", matrix.scales.info.dtype, {matrix.rows, std::ssize(source)}};
  return {info, [=] {
            std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(info.bytes());
            const int size = size_of(info.dtype);
            char* next = data.get();
            for (i64 row = 0; row < matrix.rows; ++row) {
              for (const int group : source) {
                const i64 index = matrix.transposed_scales ? group * matrix.rows + row
                                                           : row * matrix.groups() + group;
                next = std::copy_n(matrix.scales.data.get() + index * size, size, next);
              }
            }
            return data;
          }};
}

bool are_all_middle(const Nibbles& zeros, i64 rows, i64 groups) {
  for (i64 i = 0; i < rows * groups; ++i) {
    if (zeros.at(i % rows, i / rows) != kMiddle) return false;
  }
  return true;
}

void add_matrix(const IntegerMatrix& matrix, bool is_symmetric, const std::string& name,
                LazyTensors& tensors) {
  matrix.codes.expect(matrix.rows, matrix.columns);
  if (matrix.zeros) matrix.zeros->expect(matrix.rows, matrix.groups());
  const i64 size = group_size_of(matrix);
  // A longer group is several of the largest that a task has.
  const i64 step = matrix.groups() == 1 ? size : lesser(size, kLargestGroup);
  std::vector<int> groups;
  for (i64 k = 0; k < matrix.columns; k += step) groups.push_back(static_cast<int>(k / size));
  add_tensor(tensors, name + kScalesSuffix, scales_by_row(matrix, groups));
  if (matrix.zeros &&
      !(is_symmetric && are_all_middle(*matrix.zeros, matrix.rows, matrix.groups())))
    add_tensor(tensors, name + kZeroPointsSuffix, as_int4(*matrix.zeros, matrix.rows, groups));

  std::vector<int> order = order_of(matrix, size);
  if (order.empty()) {
    order.resize(matrix.columns);
    std::iota(order.begin(), order.end(), 0);
  } else {
    const TensorInfo info{"", DType::i32, {matrix.columns}};
    const std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(info.bytes());
    std::memcpy(data.get(), order.data(), info.bytes());
    add_tensor(tensors, name + kOrderSuffix, LazyTensor::of({info, data}));
  }
  add_tensor(tensors, name, as_int4(matrix.codes, matrix.rows, order));
}

}  // namespace

LazyTensors take_integer_matrices(TensorFiles& files, const Json& scheme,
                                  const LoadSettings& settings) {
  std::vector<std::string> marks;
  for (const auto& [name, file] : files) {
    if (name.ends_with(".qweight") ||
        (name.ends_with(".weight_packed") && file->shape_of_bytes(name).empty() &&
         file->tensor(name).info.dtype == DType::i32))
      marks.push_back(name);
  }
  const bool is_symmetric = is_true(get(scheme, "sym"));
  LazyTensors tensors;
  for (const std::string& mark : marks) {
    const std::string prefix = mark.substr(0, mark.rfind('.') + 1);
    const std::optional<std::string> name = settings.name_of(prefix + "weight");
    if (!name) continue;
    const ModuleTensors module(files, prefix);
    add_matrix(mark.ends_with(".qweight") ? from_gptq_or_awq(module, scheme)
                                          : from_compressed_tensors(module),
               is_symmetric, *name, tensors);
  }
  return tensors;
}

}  // namespace mpk
