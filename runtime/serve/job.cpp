#include "runtime/serve/job.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "runtime/io/fail.h"

namespace mpk {

Inbox::Inbox() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ < 0)
    fail<RunError>("cannot make an eventfd: {}", std::generic_category().message(errno));
}

Inbox::~Inbox() { ::close(descriptor_); }

void Inbox::post(u64 key) {
  std::unique_lock lock(mutex_);
  keys_.push_back(key);
  if (keys_.size() > 1) return;
  lock.unlock();
  eventfd_write(descriptor_, 1);
}

std::vector<u64> Inbox::drain() {
  const std::scoped_lock lock(mutex_);
  eventfd_t ignored = 0;
  eventfd_read(descriptor_, &ignored);
  return std::exchange(keys_, {});
}

double Job::age() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - made_).count();
}

bool Job::has_news() const {
  return !news_.tokens.empty() || news_.finish != Finish::not_yet || reported_error_;
}

void Job::announce(std::unique_lock<std::mutex> lock) {
  const auto inbox = std::exchange(inbox_, nullptr);
  const u64 key = key_;
  lock.unlock();
  changed_.notify_all();
  if (inbox) inbox->post(key);
}

News Job::take(std::chrono::milliseconds wait) {
  std::unique_lock lock(mutex_);
  if (wait.count() > 0) changed_.wait_for(lock, wait, [&] { return has_news(); });
  if (reported_error_ && news_.tokens.empty()) std::rethrow_exception(reported_error_);
  News rest{{},
            {},
            {},
            news_.finish,
            news_.cached_tokens,
            news_.queue_seconds,
            news_.first_token_seconds,
            news_.decode_seconds,
            news_.passes};
  return std::exchange(news_, std::move(rest));
}

void Job::watch(std::shared_ptr<Inbox> inbox, u64 key) {
  std::unique_lock lock(mutex_);
  inbox_ = std::move(inbox);
  key_ = key;
  if (has_news()) announce(std::move(lock));
}

void Job::report_start() {
  const std::scoped_lock lock(mutex_);
  if (!news_.queue_seconds) news_.queue_seconds = age();
  news_.cached_tokens = reused.value_or(0);
}

void Job::report(const Token& token) {
  std::unique_lock lock(mutex_);
  if (!news_.first_token_seconds) {
    news_.first_token_seconds = age();
    news_.prompt_logprobs = prompt_logprobs;
  } else {
    news_.decode_seconds = age() - *news_.first_token_seconds;
  }
  news_.passes = passes;
  news_.finish = has_reply_ ? token.finish : Finish::length;
  if (has_reply_) news_.tokens.push_back(token.id);
  if (has_reply_ && token.logprobs != nullptr) news_.logprobs.push_back(*token.logprobs);
  announce(std::move(lock));
}

void Job::report_error() {
  std::unique_lock lock(mutex_);
  reported_error_ = error;
  announce(std::move(lock));
}

}  // namespace mpk
