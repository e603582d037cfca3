// A request that a Service has taken, and the way in which its caller hears of it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "runtime/serve/sequence.h"

namespace mpk {

/// Tells an event loop which jobs have news, through one file descriptor.
class Inbox : public std::enable_shared_from_this<Inbox> {
 public:
  Inbox();
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox();

  /// Readable once a key is posted. It may then be so once more, with none.
  [[nodiscard]] int descriptor() const { return descriptor_; }
  void post(u64 key);
  std::vector<u64> drain();

 private:
  int descriptor_;
  std::mutex mutex_;
  std::vector<u64> keys_;
};

struct News {
  // Since the caller last took them.
  std::vector<int> tokens;
  std::vector<Logprobs> logprobs, prompt_logprobs;

  Finish finish = Finish::not_yet;
  int cached_tokens = 0;  ///< Of the prompt, that the prefix cache had.
  /// From the request to its first step, and to its first token.
  std::optional<double> queue_seconds, first_token_seconds;
  double decode_seconds = 0;  ///< From that token to the latest.
  Passes passes = {};
};

/// The service's thread owns the sequence. Any thread may call `take` and `watch`, and cancel it.
class Job : public Sequence {
 public:
  /// Without a reply, it only scores the prompt.
  explicit Job(bool has_reply) : has_reply_(has_reply) {}

  /// Waits this long for news at most. Throws the job's error, once its tokens are taken.
  News take(std::chrono::milliseconds wait);
  /// Posts the key once, as soon as there is news.
  void watch(std::shared_ptr<Inbox> inbox, u64 key);

  void report_start();
  void report(const Token& token);
  void report_error();

 private:
  [[nodiscard]] double age() const;
  [[nodiscard]] bool has_news() const;
  /// It unlocks first, or the thread that it wakes would go back to sleep on the mutex.
  void announce(std::unique_lock<std::mutex> lock);

  bool has_reply_;
  std::chrono::steady_clock::time_point made_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::condition_variable changed_;
  News news_;
  std::exception_ptr reported_error_;
  std::shared_ptr<Inbox> inbox_;
  u64 key_ = 0;
};

}  // namespace mpk
