#include "runtime/serve/service.h"

#include <utility>

#include "runtime/device/cuda.h"
#include "runtime/device/gpu.h"
#include "runtime/serve/rules.h"
#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

void report_ended(Scheduler& scheduler) {
  for (const Scheduler::Shared& sequence : scheduler.retire()) {
    if (sequence->error) static_cast<Job&>(*sequence).report_error();
  }
}

}  // namespace

Service::Service(const Plan& plan, const WeightSource& weights, std::vector<int> stop_tokens,
                 const GeneratorOptions& options)
    : limits_(Model::of(plan).limits),
      stop_tokens_(std::move(stop_tokens)),
      engine_(std::make_unique<Engine>(plan, weights, options)) {
  limits_.context = std::min(limits_.context, limits_.pool_pages * attention::kPageTokens);
  stats_.pages = limits_.pool_pages;
  worker_ = std::thread(&Service::work, this,
                        resolve(options.device) == Device::gpu ? require_gpu().ordinal : -1);
}

std::vector<std::shared_ptr<Job>> Service::submit(std::vector<ServiceRequest> requests) {
  std::vector<std::shared_ptr<Job>> jobs;
  for (ServiceRequest& request : requests) {
    if (request.max_new < 0) fail("max_new must be 0 or more, but it is {}", request.max_new);
    Job& job = *jobs.emplace_back(std::make_shared<Job>(request.max_new != 0));
    if (request.max_new == 0) request.max_new = 1;
    job.decode_rows = request.repeatable ? limits_.batch : 0;
    job.begin(checked_request(std::move(request), limits_, stop_tokens_), limits_.context);
  }
  const std::scoped_lock lock(mutex_);
  if (closing_) fail<RunError>("the model is closed");
  arrivals_.insert(arrivals_.end(), jobs.begin(), jobs.end());
  // With others waiting already, these could not start any sooner.
  if (stats_.running > 0 && stats_.waiting == 0) engine_->interrupt(kEndAfterStep);
  has_work_.notify_one();
  return jobs;
}

ServiceStats Service::stats() {
  const std::scoped_lock lock(mutex_);
  ServiceStats stats = stats_;
  stats.waiting += static_cast<int>(arrivals_.size());
  return stats;
}

void Service::close() {
  std::call_once(closed_, [&] {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
    }
    engine_->interrupt(kAbandon);
    has_work_.notify_one();
    worker_.join();
    engine_.reset();
  });
}

void Service::work(int gpu) {
  Scheduler& scheduler = engine_->scheduler();
  if (gpu >= 0) cudaSetDevice(gpu);  // If that fails, so does each launch, and says why.
  ServiceStats own;
  const auto publish = [&] {
    static_cast<SchedulerStats&>(own) = scheduler.stats();
    stats_ = own;
  };
  for (;;) {
    Step step;
    {
      std::unique_lock lock(mutex_);
      publish();
      has_work_.wait(lock, [&] { return closing_ || !arrivals_.empty() || !scheduler.is_idle(); });
      for (std::shared_ptr<Job>& job : std::exchange(arrivals_, {})) scheduler.add(std::move(job));
      if (closing_) break;
      step = scheduler.schedule();
      publish();
    }
    own.healthy = run(step, own);
    report_ended(scheduler);
  }
  scheduler.end_all(std::make_exception_ptr(RunError("the model was closed")));
  report_ended(scheduler);
}

bool Service::run(const Step& step, ServiceStats& totals) {
  for (const Step::Part& part : step.parts) static_cast<Job*>(part.sequence)->report_start();
  try {
    engine_->run(step, [&](Sequence& sequence, const Token& token) {
      static_cast<Job&>(sequence).report(token);
      ++totals.new_tokens;
      const bool starts_step = sequence.anchor == sequence.length() - 2;
      if (step.role == TableRole::verify) totals.drafted_tokens += starts_step ? limits_.drafts : 0;
      totals.accepted_tokens += starts_step ? 0 : 1;
    });
    return true;
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    if (closing_) return false;  // close() abandoned the step, and ends its jobs.
    for (const Step::Part& part : step.parts) {
      if (part.sequence->left > 0) part.sequence->end_with(std::current_exception());
    }
    return false;
  }
}

}  // namespace mpk
