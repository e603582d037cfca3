#include "runtime/serve/runner.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <thread>

#include "runtime/device/gpu.h"
#include "runtime/executor/load_weights.h"
#include "runtime/io/fail.h"
#include "tasks/attention/delta/params.h"
#include "tasks/sampling/logprobs/params.h"

namespace mpk {
namespace {

/// No step of a loop starts after this time. It is far below the two seconds of a desktop's
/// watchdog, and far above the cost of a launch.
constexpr int kSliceMs = 50;
/// No id is this, and as a float it is a NaN that no arithmetic gives.
constexpr int kNotYet = std::bit_cast<int>(0xffc0deadU);

/// A table's outputs are those that come as mail, and then these.
enum LaterOutput { kLogitsOutput = 3, kFlagOutput, kDraftOutputs };

/// Calls `report(0)` before it allocates.
std::shared_ptr<Store> make_store(const Model& model, Device device, LoadProgress& sizes,
                                  const std::function<void(double)>& report) {
  std::vector<const PlanData*> plans;
  double activations = 4.0 * model.limits.samples() * model.limits.vocabulary;
  for (const ModelTable& each : model.tables) {
    const Table& table = plans.emplace_back(&PlanData::of(each.plan))->table;
    activations +=
        table.activation_bytes() + static_cast<double>(table.tasks.size() * sizeof(Descriptor));
  }
  auto store = std::make_shared<Store>(plans);
  const double weights = store->bytes_of(Buffer::weight);
  const double cache = plans[0]->table.cache_bytes();
  activations += store->bytes_of(Buffer::state) - cache;
  check_room(device, weights + cache + activations,
             fmt::format("the model, with {} of weights and {} of KV cache,", byte_count(weights),
                         byte_count(cache)));
  sizes = {static_cast<size_t>(weights), static_cast<size_t>(cache),
           static_cast<size_t>(activations)};
  report(0);
  store->allocate(device);
  return store;
}

void write_slots(std::span<int> slots, const StepPart& part) {
  std::ranges::fill(slots, 0);
  slots[0] = part.state_slot;
  for (size_t i = 0; i < part.copies.size(); ++i) {
    slots[1 + 2 * i] = part.copies[i].slot;
    slots[2 + 2 * i] = part.copies[i].position / delta::kChunk;
  }
}

}  // namespace

Runner::Runner(const Plan& plan, const WeightSource& weights, const GeneratorOptions& options)
    : model_(Model::of(plan)), device_(resolve(options.device)), stream_(options.stream) {
  LoadProgress progress;
  const auto report = [&](double done) {
    progress.done = done;
    if (options.progress) options.progress(progress);
  };
  const std::shared_ptr<Store> store = make_store(model_, device_, progress, report);
  for (const ModelTable& table : model_.tables) tables_.emplace_back(table.plan, device_, store);
  sampler_ = &tables_[model_.find_table(TableRole::sampler, 1)];
  const std::array words{1, logprobs::kMaxTop + 1, logprobs::kMaxTop};
  for (size_t kind = 0; kind < mail_.size(); ++kind) {
    const size_t bytes = sizeof(int) * kMostSteps * kMaxSequences * words[kind];
    mail_[kind] = {Memory::shared_with(device_, bytes), words[kind]};
  }
  interrupt_ = Memory::shared_with(device_, sizeof(int));
  flag_ = Memory(device_, sizeof(int));
  logits_ = Memory(device_, logits_bytes());
  bind_outputs();
  for (Bound& table : tables_) {
    const std::vector<TensorInfo>& outputs = table.session.plan().outputs;
    for (size_t i = kDraftOutputs; i < outputs.size(); ++i)
      table.session.bind(
          Buffer::output, outputs[i],
          draft_logits_.emplace_back(device_, round_up(outputs[i].bytes(), 16)).data());
  }
  load_weights(tables_[0].session, weights, stream_, report);
}

size_t Runner::logits_bytes() const {
  return round_up(sizeof(float) * model_.limits.samples() * model_.limits.vocabulary, 16);
}

void Runner::bind_outputs() {
  for (Bound& table : tables_) {
    Session& session = table.session;
    const std::vector<TensorInfo>& outputs = session.plan().outputs;
    const bool is_sampler = &table == sampler_;
    for (const MailKind kind : {kNextMail, kLogprobsMail, kTopIdsMail})
      session.bind(Buffer::output, outputs[kind],
                   const_cast<int*>(mail(kind, is_sampler ? kMaskedStep : 0, 0).data()));
    if (is_sampler) {
      session.bind(Buffer::input,
                   *std::ranges::find(session.plan().inputs, port::kLogits, &TensorInfo::name),
                   logits_.data());
      continue;
    }
    session.bind(Buffer::output, outputs[kLogitsOutput], logits_.data());
    if (session.plan().config.loops)
      session.bind(Buffer::output, outputs[kFlagOutput], flag_.data());
  }
}

std::span<volatile int> Runner::mail(MailKind kind, int step, int sample) const {
  const auto words = static_cast<size_t>(mail_[kind].words);
  return {reinterpret_cast<volatile int*>(mail_[kind].memory.data()) +
              (step * kMaxSequences + sample) * words,
          words};
}

void Runner::write_sample(const PortBlock& ports, int step, int steps, int sample,
                          const Sampling& sampling) {
  ports.set(port::kTemperature, sample, sampling.temperature);
  ports.set(port::kTopK, sample, sampling.top_k);
  ports.set(port::kTopP, sample, sampling.top_p);
  ports.set(port::kMinP, sample, sampling.min_p);
  ports.set(port::kSeed, sample, sampling.seed);
  ports.set(port::kSlots, sample, sampling.slot);
  ports.set(port::kPenalties, sample, sampling.penalties);
  std::ranges::fill(ports.row<int>(port::kTopCounts, sample), sampling.top_logprobs);
  const std::span targets = ports.row<int>(port::kTargets, sample);
  std::ranges::fill(targets, sampling.target);
  const auto rows = static_cast<int>(targets.size());
  for (const MailKind kind : {kNextMail, kLogprobsMail, kTopIdsMail}) {
    if (kind != kNextMail && sampling.top_logprobs < 0) break;
    for (int i = 0; i < steps * rows; ++i) {
      for (volatile int& word : mail(kind, step + i / rows, sample * rows + i % rows))
        word = kNotYet;
    }
  }
}

void Runner::launch(TableRole role, int table_rows, std::span<const StepPart> parts,
                    const LaunchOptions& options) {
  const auto [steps, keeps_logits, least_hits] = options;
  latest_ = &tables_[model_.find_table(role, table_rows)];
  const PortBlock& ports = latest_->ports;
  const bool decodes = loops(role);
  if (ports.has(port::kLeastHits)) ports.set(port::kLeastHits, 0, least_hits);
  int rows = 0;
  int samples = 0;
  for (int s = 0; const StepPart& part : parts) {
    const auto length = static_cast<int>(part.tokens.size());
    std::ranges::copy(part.tokens, ports.row<int>(port::kTokens, rows).data());
    rows += length;
    ports.set(port::kPositions, s, part.position);
    const auto write_pages = [&](const char* name, std::span<const int> pages, int pool_pages) {
      const auto past = std::ranges::copy(pages, ports.row<int>(name, s).begin()).out;
      if (role == TableRole::verify) *past = pool_pages + s;
    };
    write_pages(port::kPages, part.pages, model_.limits.pool_pages);
    if (model_.limits.window > 0)
      write_pages(port::kWindowPages, part.window_pages, model_.limits.window_pages);
    if (ports.has(port::kStateSlots)) write_slots(ports.row<int>(port::kStateSlots, s), part);
    if (ports.has(port::kHistory) && !part.history.empty())
      ports.upload_history(s, part.history, stream_);
    if (decodes) {
      ports.set(port::kLastPositions, s, part.last_position);
      const std::span<int> stops = ports.row<int>(port::kStopTokens, s);
      std::fill(std::ranges::copy(part.stop_tokens, stops.begin()).out, stops.end(), -1);
    } else {
      ports.set(port::kRowStarts, s, rows - length);
    }
    for (auto back = static_cast<int>(part.samples.size());
         const Sampling& sampling : part.samples) {
      if (!decodes) {
        ports.set(port::kSampleRows, samples, rows - back);
        ports.set(port::kSamplePositions, samples, part.position + length - back--);
      }
      write_sample(ports, 0, steps, samples++, sampling);
    }
    ++s;
  }
  const auto sequences = static_cast<int>(parts.size());
  for (int s = sequences; !decodes && s < model_.limits.batch; ++s)
    ports.set(port::kRowStarts, s, rows);

  Loop loop{steps, kSliceMs, reinterpret_cast<int*>(interrupt_.data())};
  const auto move = [&](int output, size_t bytes) {
    loop.moving[output] = {static_cast<u32>(latest_->session.binding_of(Buffer::output, output)),
                           static_cast<u32>(bytes)};
  };
  for (const MailKind kind : {kNextMail, kLogprobsMail, kTopIdsMail})
    move(kind, mail(kind, 0, 0).size_bytes() * kMaxSequences);
  if (keeps_logits) move(kLogitsOutput, logits_bytes());
  if (keeps_logits && logits_.size() < steps * logits_bytes()) {
    logits_ = Memory(device_, steps * logits_bytes());
    bind_outputs();
  }
  ports.upload(sequences, stream_);
  latest_->session.run(stream_, {{rows, decodes ? 0 : samples}}, loop);
}

std::span<u32> Runner::mask(int sample) { return sampler_->ports.row<u32>(port::kMask, sample); }

void Runner::launch_masked(std::span<const MaskedSample> samples) {
  const int rows = std::ranges::max(samples, {}, &MaskedSample::sample).sample + 1;
  for (int sample = 0; sample < rows; ++sample)
    write_sample(sampler_->ports, kMaskedStep, 1, sample, {});
  for (const MaskedSample& masked : samples) {
    write_sample(sampler_->ports, kMaskedStep, 1, masked.sample, masked.sampling);
    sampler_->ports.set(port::kSamplePositions, masked.sample, masked.position);
  }
  sampler_->ports.upload(rows, stream_);
  sampler_->session.run(stream_, rows);
}

bool Runner::await(std::span<volatile int> words) {
  const auto has_all = [&] {
    return std::ranges::none_of(words, [](int word) { return word == kNotYet; });
  };
  while (!has_all() && latest_->session.is_running(stream_)) std::this_thread::yield();
  return has_all() && !latest_->session.faulted() && !sampler_->session.faulted();
}

std::optional<int> Runner::await_token(int step, int sample) {
  const std::span<volatile int> token = mail(kNextMail, step, sample);
  return await(token) ? std::optional<int>(token[0]) : std::nullopt;
}

std::optional<Logprobs> Runner::await_logprobs(int step, int sample, int top) {
  const std::span<volatile int> values = mail(kLogprobsMail, step, sample);
  const std::span<volatile int> ids = mail(kTopIdsMail, step, sample);
  if (!await(values) || !await(ids)) return std::nullopt;
  const auto value = [&](int i) { return std::bit_cast<float>(int{values[i]}); };
  Logprobs result{.logprob = value(0)};
  for (int i = 0; i < top && ids[i] >= 0; ++i) result.top.emplace_back(int{ids[i]}, value(i + 1));
  return result;
}

std::vector<float> Runner::logits(int step, int sample) const {
  std::vector<float> values(model_.limits.vocabulary);
  const size_t bytes = values.size() * sizeof(float);
  copy_bytes(device_, values.data(), logits_.data() + step * logits_bytes() + sample * bytes, bytes,
             stream_);
  return values;
}

void Runner::set_marks(int slot, std::span<const float> marks) {
  copy_bytes(device_, sampler_->session.locate_state(port::kMarks) + slot * marks.size_bytes(),
             marks.data(), marks.size_bytes(), stream_);
}

void Runner::interrupt(Interrupt how) {
  const std::atomic_ref flag(*reinterpret_cast<int*>(interrupt_.data()));
  for (int seen = flag; seen != kAbandon && !flag.compare_exchange_weak(seen, how);) {
  }
}

void Runner::finish() {
  interrupt();
  if (latest_ != nullptr) latest_->session.synchronize(stream_);
  sampler_->session.synchronize(stream_);
  interrupt(kGoOn);
}

}  // namespace mpk
