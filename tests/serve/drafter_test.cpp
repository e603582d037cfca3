// Speculation with a drafter's folder, on each device and rung.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "compiler/check/reference.h"
#include "runtime/io/safetensors.h"
#include "runtime/serve/conversations.h"
#include "runtime/serve/service.h"
#include "runtime/serve/weights.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"
#include "tests/support/model.h"

namespace mpk::test::drafters {
namespace {

constexpr i64 kHidden = 96;
constexpr int kDrafts = 7;
/// From token 100 on, the rounds keep 0, 1 and so on up to 6 drafts, and then all.
const std::set<i64> kNeverDrafted{101, 103, 106, 110, 115, 121, 128};

std::vector<int> counted(int first, int count) {
  std::vector<int> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

/// A model after whose token t, t + 1 is by far the likeliest, and a drafter for it.
struct Pair {
  Pair() : embeddings(to_doubles(model.tensor(kEmbeddingName))) {
    HostTensor& table = model.tensor(kEmbeddingName);
    table = tensor_of(table.info, [&](i64 i) { return 8 * embeddings[i]; });
    HostTensor& gain = model.tensor("model.norm.weight");
    gain = tensor_of(gain.info, [](i64) { return 1; });
    HostTensor& head = model.tensor(kHeadName);
    head = tensor_of(head.info, [&](i64 i) { return head_entry(i / kHidden, i % kHidden); });
    model.save();
  }

  [[nodiscard]] double head_entry(i64 id, i64 column) const {
    return embeddings[(id + Model::kVocabulary - 1) % Model::kVocabulary * kHidden + column] / 4;
  }

  /// Writes a drafter with the model's sizes. Its tensors are random, but for these.
  void write(const Json& changes,
             const std::map<std::string, std::function<double(i64 row, i64 column)>>& chosen = {}) {
    config = model.config;
    config.update(changes);
    std::ignore = dir.put("config.json", config.dump());
    CompileOptions options = host_options(1);
    options.draft = folder();
    const Plan own = compile_model(model.folder(), options);
    const mpk::Model& tables = mpk::Model::of(own);
    const WeightSource random = random_weights(own);
    std::vector<HostTensor> tensors;
    for (const TensorInfo& weight :
         tables.tables[tables.find_table(TableRole::verify, 1)].plan.weights()) {
      if (!weight.name.starts_with(kDraftScope)) continue;
      const std::string name = weight.name.substr(weight.name.find('.') + 1);
      const auto entry = [&](i64 i) {
        return chosen.at(name)(i / columns_of(weight), i % columns_of(weight));
      };
      tensors.push_back(chosen.contains(name) ? tensor_of(weight, entry) : random(weight));
      tensors.back().info.name = name;
    }
    save_safetensors(dir / "model.safetensors", tensors);
  }

  /// Its Markov head does the counting.
  void write_dspark(double gain = 0.01) {
    write({{"architectures", {"Qwen3DSparkModel"}},
           {"target_layer_ids", {-1, 0}},
           {"block_size", kDrafts},
           {"mask_token_id", 1000},
           {"markov_rank", kHidden}},
          {{"norm.weight", [=](i64, i64) { return gain; }},
           {"markov_head.markov_w1.weight",
            [&](i64 id, i64 c) {
              return embeddings[(kNeverDrafted.contains(id + 1) ? 0 : id) * kHidden + c];
            }},
           {"markov_head.markov_w2.weight", [&](i64 id, i64 c) { return head_entry(id, c); }}});
  }

  /// Each row attends to itself, and so passes its token on to a head with a reduced vocabulary.
  void write_eagle() {
    std::vector<int> ids = counted(0, Model::kVocabulary);
    std::erase_if(ids, [](int id) { return kNeverDrafted.contains(id); });
    const auto all = [](double value) { return [=](i64, i64) { return value; }; };
    const auto same = [](i64 row, i64 c) { return row == c && c < kHidden ? 1.0 : 0.0; };
    const auto sharp = [](i64 row, i64 c) { return row % 64 == c ? 3.0 : 0.0; };
    write({{"speculators_model_type", "eagle3"},
           {"speculators_config", {{"proposal_methods", {{{"speculative_tokens", kDrafts}}}}}},
           {"model_type", "llama"},
           {"num_hidden_layers", 1},
           {"num_attention_heads", 2},
           {"eagle_aux_hidden_state_layer_ids", {0, 1}},
           {"norm_before_residual", true},
           {"draft_vocab_size", ids.size()}},
          {{"layers.0.hidden_norm.weight", all(0.01)},
           {"layers.0.input_layernorm.weight", all(1)},
           {"layers.0.self_attn.q_proj.weight", sharp},
           {"layers.0.self_attn.k_proj.weight", sharp},
           {"layers.0.self_attn.v_proj.weight", same},
           {"layers.0.self_attn.o_proj.weight", same},
           {"layers.0.mlp.down_proj.weight", all(0)},
           {"norm.weight", all(1)},
           {"lm_head.weight", [&](i64 row, i64 c) { return head_entry(ids[row], c); }},
           {"d2t", [&](i64, i64 c) { return static_cast<double>(ids[c] - c); }}});
  }

  [[nodiscard]] std::string folder() const { return dir / ""; }
  [[nodiscard]] Plan plan(const std::string& draft) const {
    CompileOptions options = device_options(cc);
    options.dims = {{"batch", 3}, {"context", 256}, {"cache", 384}};
    options.draft = draft;
    return compile_model(model.folder(), options);
  }
  [[nodiscard]] WeightSource weights(const Plan& own, const std::string& draft) const {
    return model_weights(own, model.folder(), {.draft = draft});
  }
  [[nodiscard]] Conversations load(const std::string& draft) const {
    const Plan own = plan(draft);
    return {own, weights(own, draft), {}, {.device = on_device().device}};
  }

  int cc = each_rung();
  Model model;
  Doubles embeddings;
  TempDir dir;
  Json config;
};

struct Rounds {
  Reply reply;
  std::set<int> kept;  ///< How many drafts each round kept.
};

/// With `most`, it cancels the reply after that many tokens, and adds those of another turn.
Rounds run_rounds(Conversations& sequences, const Request& request, size_t most = SIZE_MAX) {
  const int number = sequences.open();
  Replies replies;
  std::map<int, int> accepted;  // By the end of each step.
  const auto hear = [&](const Token& token) {
    add_to(replies)(token);
    const Passes& passes = sequences.passes(number);
    if (passes.drafted > 0) accepted[passes.steps] = passes.accepted;
    if (replies[number].tokens.size() == most) sequences.cancel(number);
  };
  sequences.submit(number, request);
  while (sequences.run(hear)) {
  }
  if (most != SIZE_MAX) sequences.submit(number, {.max_new = 9});
  while (sequences.run(add_to(replies))) {
  }
  sequences.close(number);
  Rounds rounds{replies[number]};
  for (int before = 0; const auto& [step, total] : accepted)
    rounds.kept.insert(total - std::exchange(before, total));
  return rounds;
}

}  // namespace

TEST_CASE_METHOD(Pair, "a drafter that is partly right leaves the reply as it is", "[drafter]") {
  GENERATE(false, true) ? write_eagle() : write_dspark();
  CAPTURE(config.dump());
  Conversations plain = load("none");
  Conversations drafting = load(folder());
  drafting.set_drafting(Drafting::Mode::always);
  const auto both = [&](const Request& request, size_t most = SIZE_MAX) {
    const Reply expected = run_rounds(plain, request, most).reply;
    Rounds rounds = run_rounds(drafting, request, most);
    CHECK(rounds.reply.tokens == expected.tokens);
    CHECK(rounds.reply.finish == expected.finish);
    if (request.keep_logits)
      CHECK(compare(rounds.reply.logits, expected.logits, Model::kVocabulary).passed());
    return rounds;
  };

  // The reply crosses two page edges.
  const std::vector<int> prompt = counted(50, 50);
  const Rounds greedy = both({.prompt = prompt, .max_new = 90, .keep_logits = true});
  CHECK(greedy.reply.tokens == counted(100, 90));
  CHECK(greedy.kept == std::set{0, 1, 2, 3, 4, 5, 6, kDrafts});

  // At this temperature the model often strays, and the drafter follows only by sharing its noise.
  const Rounds sampled = both({.prompt = prompt, .max_new = 60, .temperature = 3, .seed = 3});
  CHECK(sampled.reply.tokens != counted(100, 60));
  CHECK(*sampled.kept.rbegin() > 1);

  CHECK(both({.prompt = prompt, .max_new = 60, .stop_tokens = {133}}).reply.finish == Finish::eos);
  CHECK(both({.prompt = prompt, .max_new = 34}).reply.tokens.size() == 34);
  CHECK(both({.prompt = prompt, .max_new = 60}, 33).reply.tokens == counted(100, 33 + 9));
  CHECK(both({.prompt = counted(300, 245), .max_new = 30}).reply.tokens == counted(545, 12));
  CHECK(both({.prompt = {300}, .max_new = 9}).reply.tokens == counted(301, 9));
}

TEST_CASE_METHOD(Pair, "a drafter serves several requests in a cache that is too small",
                 "[drafter]") {
  GENERATE(false, true) ? write_eagle() : write_dspark();
  plan(folder()).save(dir / "model.plan");
  const Plan own = Plan::load(dir / "model.plan");
  Service service(own, weights(own, folder()), {}, {.device = on_device().device});
  std::vector<ServiceRequest> requests;
  for (const int first : {200, 400, 600, 200})
    requests.push_back({{counted(first, first == 200 ? 65 : 60), 80}});
  const auto jobs = service.submit(requests);
  for (size_t i = 0; i < jobs.size(); ++i) {
    News news;
    std::vector<int> tokens;
    while (news.finish == Finish::not_yet) {
      news = jobs[i]->take(std::chrono::seconds(1));
      std::ranges::copy(news.tokens, std::back_inserter(tokens));
    }
    CHECK(tokens == counted(requests[i].prompt.back() + 1, 80));
    CHECK(news.passes.accepted > 40);
  }
  service.close();
  CHECK(service.stats().preemptions > 0);
}

TEST_CASE_METHOD(Pair, "a drafter that is never right is rested", "[drafter]") {
  if (GENERATE(false, true)) {
    write_dspark(NAN);
  } else {
    write({{"architectures", {"DFlashDraftModel"}},
           {"dflash_config", {{"target_layer_ids", {0}}, {"mask_token_id", 1000}}}});
  }
  Conversations sequences = load(folder());
  const int number = sequences.open();
  sequences.submit(number, {.prompt = counted(100, 55), .max_new = 30});
  Replies replies;
  while (sequences.run(add_to(replies))) {
  }
  CHECK(replies[number].tokens == counted(155, 30));
  const Passes& passes = sequences.passes(number);
  CHECK(passes.accepted == 0);
  CHECK(passes.drafted == 16 * (config.contains("dflash_config") ? 15 : kDrafts));
}

TEST_CASE_METHOD(Pair, "a drafter that does not fit is refused by name", "[drafter]") {
  write_dspark();
  const Plan own = plan(folder());
  check_has(error_of([&] { std::ignore = weights(own, ""); }), "give that one's folder too");
  check_has(error_of([&] { std::ignore = weights(own, "lookup"); }), "not with the drafter");
  check_has(error_of([&] { std::ignore = weights(plan("none"), folder()); }),
            "not with the drafter");
  check_has(error_of([&] { std::ignore = plan("lokup"); }), "lookup, mtp, none or a folder");

  const auto with = [&](const Json& changes) {
    Json changed = config;
    changed.update(changes);
    std::ignore = dir.put("config.json", changed.dump());
  };
  with({{"target_layer_ids", {0}}});
  check_has(error_of([&] { std::ignore = weights(own, folder()); }), "\"target_layer_ids\" is not");
  for (const auto& [changes, cause] : std::vector<std::pair<Json, std::string>>{
           {{{"hidden_size", 128}}, "another model, with a hidden size of 128; this one's is 96"},
           {{{"vocab_size", 2000}}, "another model, with a vocabulary of 2000"},
           {{{"num_target_layers", 36}}, "another model, with a number of layers of 36"},
           {{{"target_layer_ids", {0, 1}}}, "taps the layers [0,1]"},
           {{{"target_layer_ids", {0, -1}}}, "must ascend"},
           {{{"architectures", {"DFlash2DraftModel"}}}, "\"DFlash2DraftModel\" is not a supported"},
           {{{"speculators_model_type", "peagle"}}, "\"peagle\" is not a supported"},
           {{{"markov_head_type", "rnn"}}, "\"markov_head_type\" is \"rnn\""},
           {{{"mask_token_id", 1003}}, "mask token"},
           {{{"final_logit_softcapping", 30}}, "final_logit_softcapping is not supported"}}) {
    with(changes);
    check_has(error_of([&] { std::ignore = plan(folder()); }), cause);
  }

  write({{"architectures", {"LlamaForCausalLMEagle3"}},
         {"num_hidden_layers", 1},
         {"eagle_aux_hidden_state_layer_ids", {1}},
         {"draft_vocab_size", 10}},
        {{"d2t", [](i64, i64) { return 1000; }}});
  check_has(error_of([&] { std::ignore = weights(plan(folder()), folder()); }),
            "entry 3 of tensor \"d2t\" leads to the id 1003");
}

}  // namespace mpk::test::drafters
