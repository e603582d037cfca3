#include "tests/fuzz/mutate.h"

#include "mpk/error.h"
#include "runtime/io/json.h"

namespace mpk::test {
namespace {

void collect(Json& node, std::vector<Json*>& nodes) {
  nodes.push_back(&node);
  if (!node.is_structured()) return;
  for (Json& child : node) collect(child, nodes);
}

void change(Json& node, const Json& other, u64 bits) {
  static const Json kEdges = Json::parse(R"([0, 1, 2, 3, 7, 8, 9, 16, 32, 33, 64, 128, 255, 256,
    65536, 8388608, 8388609, 2147483647, -2147483648, 4294967296, 9223372036854775807,
    -9223372036854775808, -1, 0.5, 1e38, 1e308, true, false, null, "", "{i}", [], {}, [1], "bf16",
    "f16", "f32", "i32", "fp8_e4m3", "fp8_e5m2", "fp6_e2m3", "fp4_e2m1", "ue8m0", "int4"])");
  const u64 way = bits % 8;
  bits /= 8;
  const auto pick = [&](auto& list) { return std::next(list.begin(), bits % list.size()); };
  if (way == 0 && node.is_structured() && !node.empty()) {
    node.erase(pick(node));
  } else if (way <= 2 && node.is_array() && !node.empty()) {
    node.push_back(Json(*pick(node)));
  } else if (way <= 4 && node.is_object() && other.is_object() && !other.empty()) {
    node[pick(other).key()] = Json(*pick(other));
  } else if (way <= 2 && node.is_number_integer()) {
    node = static_cast<i64>(node.get<u64>() + bits % 17 - 8);
  } else {
    node = Json(way <= 5 ? *pick(kEdges) : other);
  }
}

}  // namespace

std::string mutate_json(std::string_view text, u64 seed) {
  Json root;
  try {
    root = parse_json(text);
  } catch (const InputError&) {
    return "";
  }
  std::vector<Json*> nodes;
  collect(root, nodes);
  const auto draw = [&](u64 index) -> Json& {
    return *nodes[random_bits(seed, index) % nodes.size()];
  };
  Json& node = draw(0);
  u64 other = 2;
  while (other < 8 && draw(other).type() != node.type()) ++other;
  change(node, draw(other), random_bits(seed, 1));
  return to_text(root);
}

}  // namespace mpk::test
