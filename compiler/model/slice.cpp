#include "compiler/model/slice.h"

#include <algorithm>

#include "runtime/io/json.h"
#include "runtime/serve/feed.h"
#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

using attention::kPageTokens;

/// A short chunk is one tile of rows, and reads each weight once. A long one has enough tiles to
/// keep them square, which halves the traffic to L2, and a quarter of the hand-offs.
constexpr i64 kShortChunk = 128;
constexpr i64 kLongChunk = 512;

void append_sampler(Json& graph) {
  Json layer{{"op", "sample"}, {"input", "logits"}, {"positions", "positions"}, {"output", "next"}};
  for (const auto& [name, type] :
       {std::pair{"temperature", "f32"}, {"top_k", "i32"}, {"top_p", "f32"}, {"seed", "i32"}}) {
    graph["inputs"][name] = {{"shape", Json::array({"sequences"})}, {"dtype", type}};
    layer[name] = name;
  }
  graph["layers"].push_back(layer);
  graph["outputs"].push_back("next");
}

}  // namespace

SlicedModel slice_model(std::string_view text) {
  Json graph = parse_json(text);
  append_sampler(graph);
  SlicedModel sliced{.decode = to_text(graph), .batch = graph["dims"]["batch"].get<int>()};
  const i64 room =
      round_up(std::min(graph["dims"]["context"].get<i64>(), graph["dims"]["cache"].get<i64>()),
               kPageTokens);
  graph["dims"].update({{"batch", 1}, {"sequences", 1}});
  const Json layers = graph["layers"];
  const auto tail = std::find_if(layers.rbegin(), layers.rend(), [](const Json& layer) {
                      return layer.contains("repeat");
                    }).base();

  Json head = graph;
  head["inputs"][kHiddenName] = {{"shape", {"batch", "hidden"}}};
  head["layers"] = Json(tail, layers.end());
  sliced.head = to_text(head);

  graph["layers"] = Json(layers.begin(), tail);
  graph["outputs"] = {kHiddenName};
  for (const i64 rows : {std::min(kShortChunk, room), kLongChunk}) {
    graph["dims"]["batch"] = rows;
    if (rows <= room) sliced.prefills.push_back(to_text(graph));
  }
  return sliced;
}

}  // namespace mpk
