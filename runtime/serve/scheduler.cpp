#include "runtime/serve/scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

using attention::kPageTokens;

/// The steps that one launch gets pages for.
constexpr int kStepsAhead = 128;
/// How long a step of prompts should take while others are decoding.
constexpr double kPauseMs = 28;
/// A chat template may change a prompt's last few tokens in the next turn, so a copy of recurrent
/// state is saved before them.
constexpr int kUnstableTokens = 8;

bool decodes(const Scheduler::Shared& sequence) { return sequence->prefill_rows() == 0; }

int step_rows(const Step& step) {
  return std::accumulate(step.parts.begin(), step.parts.end(), 0,
                         [](int rows, const Step::Part& part) { return rows + part.rows; });
}

}  // namespace

Scheduler::Scheduler(const ModelLimits& limits, std::vector<int> chunk_rows, Drafting drafting)
    : limits_(limits),
      chunk_rows_(std::move(chunk_rows)),
      drafting_(std::move(drafting)),
      pool_(limits.pool_pages),
      cache_(limits.pool_pages),
      states_(limits.state_slots),
      windows_(limits) {
  std::ranges::sort(chunk_rows_);
  for (int slot = limits.batch; slot-- > 0;) free_slots_.push_back(slot);
}

void Scheduler::add(Shared sequence) { waiting_.push_back(std::move(sequence)); }

void Scheduler::resize_pages(Sequence& sequence, int tokens) {
  std::vector<int>& pages = sequence.pages;
  const int count = ceil_div(tokens, kPageTokens);
  while (std::ssize(pages) < count) cache_.forget(pages.emplace_back(pool_.take()));
  // A sequence's last pages go first, so that the pool keeps the prefixes that others share.
  for (; std::ssize(pages) > count; pages.pop_back())
    pool_.release(pages.back(), cache_.has(pages.back()));
}

void Scheduler::reuse_prefix(Sequence& sequence) {
  const bool is_recurrent = limits_.state_slots > 0;
  // The last token must run, for its logits. Only a mixed table, of two or more, starts from a
  // copy.
  const int most = greater(sequence.length() - (is_recurrent ? 2 : 1), 0);
  const auto reusable =
      std::span(sequence.tokens).first(sequence.is_fixed() || sequence.scores_prompt() ? 0 : most);
  PrefixCache::Chain matched;
  std::vector<u64> entries;
  while (const auto page = cache_.follow(matched, reusable, sequence.request.cache_salt)) {
    pool_.hold(sequence.pages.emplace_back(*page));
    entries.push_back(matched.last);
  }
  while (!entries.empty() &&
         ((is_recurrent && !states_.has(entries.back())) || !windows_.can_resume(entries)))
    entries.pop_back();
  if (!entries.empty()) sequence.chain = {static_cast<int>(entries.size()), entries.back()};
  windows_.resume(sequence, entries);
  sequence.cached = sequence.chain.pages * kPageTokens;
  resize_pages(sequence, sequence.cached);
  if (!is_recurrent) return;
  if (sequence.cached > 0) sequence.source = {states_.hold(sequence.chain.last), sequence.cached};
  const int last = (sequence.length() - kUnstableTokens) / kPageTokens * kPageTokens;
  sequence.worth_saving = {matched.pages * kPageTokens};
  if (last > sequence.worth_saving.front()) sequence.worth_saving.push_back(last);
}

void Scheduler::share_prefix(Sequence& sequence) {
  for (PrefixCache::Chain& chain = sequence.chain; chain.pages < sequence.cached / kPageTokens;) {
    cache_.add(chain, sequence.tokens, sequence.request.cache_salt, sequence.pages[chain.pages]);
    windows_.share(sequence);
    for (const StateCopy& save : sequence.saves) {
      if (save.position == chain.pages * kPageTokens) states_.keep(save.slot, chain.last);
    }
  }
  if (!sequence.source || sequence.source->position < sequence.cached) drop_copies(sequence);
}

void Scheduler::plan_saves(const Step& step) {
  for (const auto& [sequence, rows] : step.parts) {
    for (const int position : sequence->worth_saving) {
      if (position > sequence->cached && position <= sequence->cached + rows &&
          states_.available() > 0)
        sequence->saves.push_back({states_.take(), position});
    }
  }
}

void Scheduler::drop_copies(Sequence& sequence) {
  if (const auto source = std::exchange(sequence.source, std::nullopt))
    states_.release(source->slot);
  for (const StateCopy& save : std::exchange(sequence.saves, {})) states_.release(save.slot);
}

bool Scheduler::admit() {
  if (waiting_.empty() || free_slots_.empty()) return false;
  Sequence& sequence = *waiting_.front();
  const bool needs_state = limits_.state_slots > 0 && sequence.state_slot < 0;
  if (!sequence.reserves) {
    reuse_prefix(sequence);
    // A page to spare for each that runs keeps it from being set aside again at once.
    const i64 spare = std::ssize(running_);
    if (ceil_div(sequence.length(), kPageTokens) - sequence.chain.pages + spare >
            pool_.available() ||
        (limits_.window > 0 &&
         windows_.missing(sequence, next_end(sequence)) + spare > windows_.available()) ||
        (needs_state && states_.available() == 0)) {
      release(sequence);
      return false;
    }
    resize_pages(sequence, sequence.length());
  }
  windows_.resize(sequence, next_end(sequence));
  if (needs_state) sequence.state_slot = states_.take();
  if (!sequence.reused) {
    sequence.reused = sequence.cached;
    totals_.prompt_tokens += sequence.length();
    totals_.cached_tokens += sequence.cached;
  }
  sequence.slot = free_slots_.back();
  sequence.marked = -1;
  free_slots_.pop_back();
  running_.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  return true;
}

void Scheduler::release(Sequence& sequence) {
  if (!sequence.reserves || !windows_.has_window(sequence)) {
    sequence.cached = 0;
    sequence.chain = {};
  }
  resize_pages(sequence, sequence.cached);
  windows_.resize(sequence, sequence.cached);
  if (sequence.slot >= 0) free_slots_.push_back(std::exchange(sequence.slot, -1));
  drop_copies(sequence);
  if (sequence.cached == 0 && sequence.state_slot >= 0)
    states_.release(std::exchange(sequence.state_slot, -1));
}

void Scheduler::preempt_youngest() {
  release(*running_.back());
  waiting_.push_front(std::move(running_.back()));
  running_.pop_back();
  ++totals_.preemptions;
}

int Scheduler::next_end(const Sequence& sequence) const {
  return std::min(sequence.length(), sequence.cached + chunk_rows_.back());
}

/// Gives each sequence the pages for its next step.
void Scheduler::make_room() {
  for (size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    const bool grows = sequence.length() > std::ssize(sequence.pages) * kPageTokens;
    const int missing = windows_.missing(sequence, next_end(sequence));
    while (i < running_.size() &&
           ((grows && pool_.available() == 0) || missing > windows_.available()))
      preempt_youngest();
    if (i >= running_.size()) break;
    if (grows) resize_pages(sequence, sequence.length());
    windows_.resize(sequence, next_end(sequence));
  }
}

/// The shortest table with room for these rows, or else the longest.
int Scheduler::table_for(int rows) const {
  return *std::lower_bound(chunk_rows_.begin(), chunk_rows_.end() - 1, rows);
}

/// It has at most `rows`.
Step Scheduler::mixed_step(int table_rows, int rows, bool admits) {
  Step step{TableRole::mixed, table_rows};
  int samples = limits_.samples();
  const auto add = [&](Sequence& sequence) {
    Step::Part part{&sequence, std::max(sequence.prefill_rows(), 1)};
    if (sequence.is_fixed()) {
      if (sequence.prefill_rows() == 0 || table_for(part.rows) != table_rows) return;
      part.rows = std::min(part.rows, sequence.scores_prompt() ? limits_.samples() : table_rows);
    } else {
      part.rows = std::min({part.rows, rows, sequence.scores_prompt() ? samples : rows});
    }
    if (part.rows == 0 || part.rows > rows || part.samples() > samples) return;
    step.parts.push_back(part);
    rows -= part.rows;
    samples -= part.samples();
  };
  // The oldest prompt must get on, and a fixed one's chunk cannot shrink to make room.
  const Shared lead = *std::ranges::find_if_not(running_, decodes);
  if (lead->is_fixed()) add(*lead);
  for (const Shared& sequence : running_) {
    if (decodes(sequence)) add(*sequence);
  }
  for (const Shared& sequence : running_) {
    if (!decodes(sequence) && (sequence != lead || !lead->is_fixed())) add(*sequence);
  }
  // One that starts later finds more of a shared prefix in the cache.
  while (admits && rows > 0 && samples > 0 && admit()) {
    const size_t parts = step.parts.size();
    add(*running_.back());
    if (step.parts.size() == parts) break;
  }
  return step;
}

Step Scheduler::schedule_mixed() {
  const Sequence& lead = **std::ranges::find_if_not(running_, decodes);
  const bool has_streams = std::ranges::any_of(running_, decodes);
  const int most = std::min(chunk_rows_.back(), has_streams ? pause_rows_ : INT32_MAX);
  if (lead.is_fixed()) {
    const int table = table_for(lead.prefill_rows());
    const int own = lead.scores_prompt() ? limits_.samples() : lead.prefill_rows();
    return mixed_step(table, std::min(table, std::max(most, own)), true);
  }
  const int rows = step_rows(mixed_step(table_for(most), most, true));
  return mixed_step(table_for(rows), rows, false);
}

Step Scheduler::schedule_decode(int most_steps) {
  Step step{.steps = most_steps};
  for (const Shared& sequence : running_) {
    if (!decodes(sequence)) continue;
    step.parts.push_back({sequence.get(), 1});
    step.table_rows = std::max(step.table_rows, sequence->decode_rows);
    if (!step.parts.back().chooses()) step.steps = 1;
  }
  step.table_rows = std::max(step.table_rows, static_cast<int>(step.parts.size()));
  drafting_.decide(step);
  const int stride = step.role == TableRole::verify ? limits_.drafts + 1 : 1;
  // The pages left are shared out, so that the launch is as long as it can be for all.
  const int parts = std::max(static_cast<int>(step.parts.size()), 1);
  const int share = pool_.available() / parts;
  const int window_share = windows_.available() / parts;
  const auto room_of = [&](const Sequence& sequence) {
    return std::min((static_cast<int>(sequence.pages.size()) + share) * kPageTokens,
                    windows_.reach(sequence, window_share)) -
           sequence.cached;
  };
  for (const auto& [sequence, rows] : step.parts) {
    if (room_of(*sequence) < sequence->left)
      step.steps = std::clamp(room_of(*sequence) / stride, 1, step.steps);
  }
  for (const auto& [sequence, rows] : step.parts) {
    const int end = sequence->length() - 1 +
                    std::min({step.steps * stride, sequence->left, room_of(*sequence)});
    if (!sequence->reserves) resize_pages(*sequence, end);
    windows_.resize(*sequence, end);
  }
  return step;
}

Step Scheduler::schedule() {
  make_room();
  const auto has_prompts = [&] { return !std::ranges::all_of(running_, decodes); };
  while (!has_prompts() && admit()) {
  }
  if (!has_prompts()) {
    owes_decode_ = false;
    return schedule_decode(kStepsAhead);
  }
  if (std::exchange(owes_decode_, false) && std::ranges::any_of(running_, decodes))
    return schedule_decode(1);
  const Step step = schedule_mixed();
  plan_saves(step);
  owes_decode_ = std::ranges::any_of(running_, [&](const Shared& sequence) {
    return decodes(sequence) &&
           std::ranges::count(step.parts, sequence.get(), &Step::Part::sequence) == 0;
  });
  return step;
}

void Scheduler::note_duration(const Step& step, double milliseconds) {
  // Part of a step's time does not shrink with its rows, so a short step says only what is safe.
  const int unit = chunk_rows_.front();
  const double units = std::min(step_rows(step) * kPauseMs / milliseconds / unit, 1e3);
  const int rows = std::max(static_cast<int>(units), 1) * unit;
  const bool may_grow = step_rows(step) >= pause_rows_ && milliseconds < 0.8 * kPauseMs;
  pause_rows_ =
      milliseconds > kPauseMs ? rows : std::max(pause_rows_ + (may_grow ? unit : 0), rows);
}

std::vector<Scheduler::Shared> Scheduler::retire() {
  for (const Shared& sequence : running_) {
    if (!sequence->reserves) share_prefix(*sequence);
    // Pages that a launch did not reach are free for others again.
    windows_.resize(*sequence, std::min(windows_.reach(*sequence), next_end(*sequence)));
    if (!sequence->reserves &&
        std::ssize(sequence->pages) > ceil_div(sequence->length(), kPageTokens))
      resize_pages(*sequence, sequence->length());
  }
  std::vector<Shared> ended;
  const auto leaves = [&](const Shared& sequence) {
    if (sequence->is_replying()) return false;
    sequence->left = 0;
    release(*ended.emplace_back(sequence));
    return true;
  };
  std::erase_if(running_, leaves);
  std::erase_if(waiting_, leaves);
  return ended;
}

void Scheduler::end_all(const std::exception_ptr& cause) {
  for (const Shared& sequence : running_) sequence->end_with(cause);
  for (const Shared& sequence : waiting_) sequence->end_with(cause);
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = totals_;
  stats.running = static_cast<int>(running_.size());
  stats.waiting = static_cast<int>(waiting_.size());
  stats.pages = limits_.pool_pages;
  stats.used_pages = limits_.pool_pages - pool_.available();
  stats.window_pages = limits_.window_pages;
  stats.used_window_pages = limits_.window_pages - windows_.available();
  stats.cached_pages = cache_.size();
  return stats;
}

}  // namespace mpk
