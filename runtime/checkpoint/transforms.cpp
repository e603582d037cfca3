#include "runtime/checkpoint/transforms.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

constexpr i64 kScaleBlockRows = 128;

LazyTensor stack_of(const std::string& name, const std::map<int, LazyTensor>& members) {
  TensorInfo info = members.begin()->second.info;
  for (int expected = 0; const auto& [number, member] : members) {
    if (number != expected++) fail("expert {} of {} is missing", expected - 1, quote(name));
    if (member.info.dtype != info.dtype || member.info.shape != info.shape) {
      fail("tensor {} is {}, but {} is {}", quote(member.info.name), type_and_shape(member.info),
           quote(info.name), type_and_shape(info));
    }
  }
  if (info.shape == Shape{1}) info.shape.assign(name.ends_with(kTensorScaleSuffix) ? 0 : 2, 1);
  info.shape.insert(info.shape.begin(), std::ssize(members));
  const auto peek = [members, each = static_cast<i64>(info.elements() / members.size())](i64 i) {
    return members.at(static_cast<int>(i / each)).peek(i % each);
  };
  return {info,
          [members, bytes = info.bytes()] {
            std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(bytes);
            for (char* next = data.get(); const auto& [number, member] : members) {
              const HostTensor tensor = member.read();
              next = std::ranges::copy(tensor.bytes(), next).out;
            }
            return data;
          },
          peek};
}

/// The axis that counts a linear's outputs.
size_t output_axis(const TensorInfo& info) {
  return info.shape.size() - (info.shape.size() == 1 || info.name.ends_with("bias") ? 1 : 2);
}

/// The parts take `runs` entries of an axis in turn, again and again.
LazyTensor part_of(const LazyTensor& whole, size_t axis, const std::vector<i64>& runs,
                   size_t part) {
  TensorInfo info = whole.info;
  const bool by_element = axis + 1 == info.shape.size();
  const i64 period = std::reduce(runs.begin(), runs.end());
  if (period == 0 || info.shape[axis] % period != 0 || (by_element && is_narrow(info.dtype)))
    fail("tensor {} is {}, which does not split as its family says", quote(info.name),
         type_and_shape(info));
  info.shape[axis] = info.shape[axis] / period * runs[part];
  const i64 unit = by_element ? size_of(info.dtype) : row_bytes(info);
  const i64 before = std::reduce(runs.begin(), runs.begin() + part);
  const i64 each = by_element ? 1 : columns_of(info);
  const auto peek = [whole, first = before * each, length = runs[part] * each,
                     stride = period * each](i64 i) {
    return whole.peek(first + i / length * stride + i % length);
  };
  return {info,
          [whole, offset = before * unit, length = runs[part] * unit, stride = period * unit,
           bytes = static_cast<i64>(info.bytes())] {
            const std::shared_ptr<const char[]> from = whole.data();
            std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(bytes);
            for (i64 run = 0; run < bytes / length; ++run)
              std::copy_n(from.get() + offset + run * stride, length, data.get() + run * length);
            return data;
          },
          peek};
}

/// A scale for a whole matrix serves each part. Others have a row for each row, or for each block.
LazyTensor scales_of_part(const LazyTensor& scales, const TensorInfo& codes, std::vector<i64> runs,
                          size_t part) {
  const Shape& shape = scales.info.shape;
  const size_t axis = output_axis(codes);
  if (shape.size() != codes.shape.size() || shape[axis] == 1) return scales;
  if (shape[axis] == codes.shape[axis]) return part_of(scales, axis, runs, part);
  for (i64& run : runs) {
    if (run % kScaleBlockRows != 0) {
      fail("{} has parts of {} rows, which are not whole blocks of its scales", quote(codes.name),
           run);
    }
    run /= kScaleBlockRows;
  }
  return part_of(scales, axis, runs, part);
}

void split_tensor(const TensorRule& rule, const std::string& name, LazyTensors& tensors) {
  const LazyTensor whole = tensors.extract(name).mapped();
  LazyTensors companions;  // By suffix. A part may have the name of the whole.
  for (const Companion& companion : kCompanions) {
    if (const auto found = tensors.extract(name + companion.suffix))
      companions[companion.suffix] = found.mapped();
  }
  std::vector<i64> runs = rule.rows;
  const size_t axis = rule.by_columns ? whole.info.shape.size() - 1 : output_axis(whole.info);
  if (runs.empty()) runs.assign(rule.to.size(), whole.info.shape[axis] / std::ssize(rule.to));
  for (size_t part = 0; part < runs.size(); ++part) {
    const std::string to = rule.match(name)->fill(rule.to[part]);
    add_tensor(tensors, to, part_of(whole, axis, runs, part));
    for (const auto& [suffix, tensor] : companions) {
      const bool has_rows = suffix == kScalesSuffix || suffix == kZeroPointsSuffix;
      add_tensor(tensors, to + suffix,
                 has_rows ? scales_of_part(tensor, whole.info, runs, part) : tensor);
    }
  }
}

/// In strips of columns, so that both sides stay in cache.
template <size_t Bytes>
void transpose_matrix(const char* from, char* to, i64 rows, i64 columns) {
  constexpr i64 kStrip = 32;
  for (i64 first = 0; first < columns; first += kStrip) {
    for (i64 row = 0; row < rows; ++row) {
      for (i64 column = first; column < std::min(first + kStrip, columns); ++column)
        std::memcpy(to + (column * rows + row) * Bytes, from + (row * columns + column) * Bytes,
                    Bytes);
    }
  }
}

}  // namespace

LazyTensor transposed(const HostTensor& tensor) {
  TensorInfo info = tensor.info;
  if (info.shape.size() < 2 || !is_float(info.dtype)) {
    fail(
        "tensor {} is {}, but its family transposes it, which takes matrices of 16- or 32-bit "
        "floats",
        quote(info.name), type_and_shape(info));
  }
  std::swap(info.shape.end()[-2], info.shape.back());
  const auto peek = [tensor, rows = info.shape.end()[-2], columns = info.shape.back()](i64 i) {
    const i64 row = i / columns;
    return get_element(tensor.info.dtype, tensor.data.get(),
                       (row / rows * columns + i % columns) * rows + row % rows);
  };
  return {info,
          [from = tensor.data, info] {
            std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(info.bytes());
            const i64 columns = info.shape.end()[-2];
            const i64 bytes = columns * row_bytes(info);
            const auto move = is_half(info.dtype) ? transpose_matrix<2> : transpose_matrix<4>;
            parallel_for(rows_of(info) / columns, 1, [&](i64 begin, i64 end) {
              for (i64 m = begin; m < end; ++m)
                move(from.get() + m * bytes, data.get() + m * bytes, columns_of(info), columns);
            });
            return data;
          },
          peek};
}

void tie_tensors(const std::vector<TensorRule>& rules, LazyTensors& tensors) {
  for (const TensorRule& rule : rules) {
    if (rule.kind != TensorRule::tie) continue;
    for (const auto& [one, other] : {std::pair{rule.from, rule.to[0]}, {rule.to[0], rule.from}}) {
      if (!tensors.contains(one) || tensors.contains(other)) continue;
      add_tensor(tensors, other, tensors.at(one));
      for (const Companion& companion : kCompanions) {
        if (const auto found = tensors.find(one + companion.suffix); found != tensors.end())
          add_tensor(tensors, other + companion.suffix, found->second);
      }
    }
  }
}

void stack_tensors(const std::vector<TensorRule>& rules, LazyTensors& tensors) {
  for (const TensorRule& rule : rules) {
    if (rule.kind != TensorRule::stack) continue;
    std::map<std::string, std::map<int, LazyTensor>> stacks;
    std::erase_if(tensors, [&](const auto& entry) {
      const std::optional<TensorRule::Match> match = rule.match(entry.first);
      return match && stacks[match->fill(rule.to[0])].emplace(match->number, entry.second).second;
    });
    for (const auto& [name, members] : stacks) add_tensor(tensors, name, stack_of(name, members));
  }
}

void split_tensors(const std::vector<TensorRule>& rules, LazyTensors& tensors) {
  for (const TensorRule& rule : rules) {
    if (rule.kind != TensorRule::split) continue;
    std::vector<std::string> fused;
    for (const auto& [name, tensor] : tensors) {
      if (rule.match(name) && !is_companion(tensors, name)) fused.push_back(name);
    }
    for (const std::string& name : fused) split_tensor(rule, name, tensors);
  }
}

}  // namespace mpk
