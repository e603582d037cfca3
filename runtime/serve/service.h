// Serves requests from any thread, on a thread of its own, so that the device waits for no caller.
#pragma once

#include <thread>

#include "runtime/serve/engine.h"
#include "runtime/serve/job.h"

namespace mpk {

struct ServiceStats : SchedulerStats {
  i64 new_tokens = 0, drafted_tokens = 0, accepted_tokens = 0;
  bool healthy = true;  ///< The latest launch met no fault.
};

class Service {
 public:
  Service(const Plan& plan, const WeightSource& weights, std::vector<int> stop_tokens,
          const GeneratorOptions& options);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service() { close(); }

  /// Its context is no longer than the cache.
  [[nodiscard]] const ModelLimits& limits() const { return limits_; }
  [[nodiscard]] const std::vector<int>& stop_tokens() const { return stop_tokens_; }

  /// Queues all the requests, or throws and queues none. One with a `max_new` of 0 gets no reply.
  std::vector<std::shared_ptr<Job>> submit(std::vector<ServiceRequest> requests);
  [[nodiscard]] ServiceStats stats();
  /// Ends all jobs with an error, and frees the model.
  void close();

 private:
  void work(int gpu);
  /// Returns whether it met no fault.
  bool run(const Step& step, ServiceStats& totals);

  ModelLimits limits_;
  std::vector<int> stop_tokens_;
  std::unique_ptr<Engine> engine_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::vector<std::shared_ptr<Job>> arrivals_;
  ServiceStats stats_;
  bool closing_ = false;
  std::once_flag closed_;
  std::thread worker_;
};

}  // namespace mpk
