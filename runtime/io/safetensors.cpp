// The file is a little-endian 64-bit length, a JSON header of that length, and the data.
#include "runtime/io/safetensors.h"

#include <algorithm>
#include <cstring>

#include "runtime/io/fail.h"
#include "runtime/io/json.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

constexpr std::array<std::pair<std::string_view, DType>, 10> kTypes{{
    {"BF16", DType::bf16},
    {"F16", DType::f16},
    {"F32", DType::f32},
    {"I32", DType::i32},
    {"F8_E4M3", DType::fp8_e4m3},
    {"F8_E5M2", DType::fp8_e5m2},
    {"F6_E2M3", DType::fp6_e2m3},
    {"F6_E3M2", DType::fp6_e3m2},
    {"F4", DType::fp4_e2m1},
    {"F8_E8M0", DType::ue8m0},
}};
constexpr std::string_view kBytes = "U8";
constexpr std::string_view kMetadata = "__metadata__";

}  // namespace

Safetensors::Safetensors(const std::filesystem::path& path)
    : path_(path.string()), file_(std::make_shared<MappedFile>(path)) {
  in_context(path_, [&] { read_header(); });
}

void Safetensors::read_header() {
  std::string_view rest = file_->bytes();
  u64 length = 0;
  if (rest.starts_with("version https://git-lfs"))
    fail("it is a Git LFS pointer: run `git lfs pull`");
  if (rest.size() < sizeof length) fail("too short to be a safetensors file");
  std::memcpy(&length, rest.data(), sizeof length);
  rest.remove_prefix(sizeof length);
  if (length > rest.size() || length > kMaxJsonBytes) {
    fail("not a safetensors file, or a truncated one: its header claims {} bytes", length);
  }
  const Json header = parse_json(rest.substr(0, length));
  if (!header.is_object()) fail("the safetensors header is not a JSON object");
  rest.remove_prefix(length);
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadata) continue;
    if (has_reals(entry))
      fail("tensor {} has a size or offset that is not an integer", quote(name));
    try {
      const auto [begin, end] = entry.at("data_offsets").get<std::array<u64, 2>>();
      if (begin > end || end > rest.size()) {
        fail("truncated: tensor {} lies at bytes {} to {}, but the data ends at {}", quote(name),
             begin, end, rest.size());
      }
      entries_[name] = {entry.at("dtype").get<std::string>(), entry.at("shape").get<Shape>(),
                        rest.substr(begin, end - begin)};
    } catch (const Json::exception&) {
      fail("tensor {} lacks a valid dtype, shape or data_offsets", quote(name));
    }
  }
}

std::vector<std::string> Safetensors::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

HostTensor Safetensors::tensor(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("{}: tensor {} is missing", path_, quote(name));
  const Entry& entry = found->second;
  return in_context(fmt::format("{}: tensor {}", path_, quote(name)), [&] {
    const auto* type = std::ranges::find(kTypes, entry.dtype, &decltype(kTypes)::value_type::first);
    if (type == kTypes.end()) {
      fail("its type is {}, not BF16, F16, F32, I32 or a narrow float", quote(entry.dtype));
    }
    const TensorInfo info{name, type->second, entry.shape.empty() ? Shape{1} : entry.shape};
    check_size(info);
    if (info.bytes() != entry.bytes.size()) {
      fail("{} takes {} bytes, but it has {}", type_and_shape(info), info.bytes(),
           entry.bytes.size());
    }
    return HostTensor{info, {file_, &entry.bytes.front()}};
  });
}

Shape Safetensors::shape_of_bytes(const std::string& name) const {
  return has(name) && entries_.at(name).dtype == kBytes ? entries_.at(name).shape : Shape();
}

HostTensor Safetensors::tensor(const std::string& name, const TensorInfo& wanted) const {
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.dtype != kBytes || !is_narrow(wanted.dtype)) {
    return tensor(name);
  }
  const Entry& entry = found->second;
  // A row's bytes may be split further, into blocks.
  if (entry.bytes.size() != wanted.bytes() || entry.shape.size() < wanted.shape.size() ||
      !std::equal(wanted.shape.begin(), wanted.shape.end() - 1, entry.shape.begin())) {
    fail("{}: tensor {} is U8 {}, which is not the {} bytes of each row of {}", path_, quote(name),
         to_string(entry.shape), row_bytes(wanted), type_and_shape(wanted));
  }
  return {{name, wanted.dtype, wanted.shape}, {file_, &entry.bytes.front()}};
}

HostTensor Safetensors::integers_as_floats(const std::string& name) const {
  if (!has(name) || entries_.at(name).dtype != "I64") return tensor(name);
  const Entry& entry = entries_.at(name);
  const auto count = static_cast<i64>(entry.bytes.size() / sizeof(i64));
  if (entry.shape != Shape{count} || count == 0)
    fail("{}: tensor {} is not a vector of I64", path_, quote(name));
  const TensorInfo info{name, DType::f32, entry.shape};
  const std::shared_ptr<char[]> data = std::make_unique<char[]>(info.bytes());
  for (i64 i = 0; i < count; ++i) {
    i64 integer = 0;
    std::memcpy(&integer, &entry.bytes[i * sizeof integer], sizeof integer);
    set_element(DType::f32, data.get(), i, static_cast<float>(integer));
  }
  return {info, data};
}

void save_safetensors(const std::filesystem::path& path, std::span<const HostTensor> tensors) {
  // The format allows no gaps, so wide types go first to keep every tensor aligned.
  std::vector<HostTensor> sorted(tensors.begin(), tensors.end());
  std::ranges::stable_sort(sorted, std::greater{},
                           [](const HostTensor& t) { return size_of(t.info.dtype); });
  Json header = Json::object();
  std::vector<std::string_view> parts(2);
  u64 offset = 0;
  for (const HostTensor& tensor : sorted) {
    const TensorInfo& info = tensor.info;
    if (info.name == kMetadata) fail("safetensors reserves the name {}", quote(info.name));
    const auto* type = std::ranges::find(kTypes, info.dtype, &decltype(kTypes)::value_type::second);
    // The format lacks int4, and has no place for the bits that pad a row to a byte.
    const bool as_bytes = type == kTypes.end() || columns_of(info) * bits_of(info.dtype) % 8 != 0;
    Shape shape = info.shape;
    if (as_bytes) shape.back() = row_bytes(info);
    header[info.name] = {{"dtype", as_bytes ? kBytes : type->first},
                         {"shape", shape},
                         {"data_offsets", {offset, offset + info.bytes()}}};
    offset += info.bytes();
    parts.push_back(tensor.bytes());
  }
  std::string text = to_text(header);
  text.resize(round_up(text.size(), 8), ' ');
  const u64 length = text.size();
  parts[0] = bytes_of(&length);
  parts[1] = text;
  write_file(path, parts);
}

}  // namespace mpk
