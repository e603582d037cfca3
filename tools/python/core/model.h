// Generates on a thread of its own, so that the GPU never waits for Python.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>

#include "mpk/generator.h"
#include "runtime/serve/sequences.h"

namespace mpk::python {

/// Its model's mutex guards it.
struct Reply {
  Request request;
  int sequence = -1;  ///< While it is being generated.
  std::vector<int> tokens;
  std::chrono::steady_clock::time_point first_token, latest_token;
  size_t taken = 0;
  Finish finish = Finish::not_yet;
  bool cancelled = false;
  std::exception_ptr error;
};

/// Replies start in order, as soon as the batch and the cache have room. Any thread may call.
class Model {
 public:
  Model(const Plan& plan, const std::filesystem::path& checkpoint,
        const std::filesystem::path& base, Device device,
        const std::function<void(const LoadProgress&)>& progress);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  /// Queues all the requests, or throws and queues none.
  std::vector<std::shared_ptr<Reply>> submit(const std::vector<Request>& requests);

  /// The reply's new tokens, its state after them, and the seconds from its first token to its
  /// latest. It waits for some, but only briefly, so that the caller can handle signals.
  std::tuple<std::vector<int>, Finish, double> take(Reply& reply);

  /// Returns at once.
  void cancel(Reply& reply);

 private:
  /// The sequence of the latest reply, whose cache serves a prompt that continues it.
  struct Kept {
    int sequence;
    std::vector<int> tokens;
  };

  void work(int gpu);
  void admit();
  void start(Reply& reply);
  void receive(const Token& token);
  void retire(const std::exception_ptr& error);

  ModelLimits limits_;
  Generator generator_;
  std::mutex mutex_;
  std::condition_variable has_work_, has_news_;
  std::deque<std::shared_ptr<Reply>> waiting_;
  std::map<int, std::shared_ptr<Reply>> running_;  ///< By sequence.
  std::optional<Kept> kept_;
  bool closing_ = false;
  std::thread worker_;
};

}  // namespace mpk::python
