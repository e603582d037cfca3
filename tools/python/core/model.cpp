#include "tools/python/core/model.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/device/cuda.h"
#include "runtime/device/gpu.h"
#include "runtime/plan/model.h"

namespace mpk::python {

Model::Model(const Plan& plan, const std::filesystem::path& checkpoint,
             const std::filesystem::path& base, Device device,
             const std::function<void(const LoadProgress&)>& progress)
    : limits_(mpk::Model::of(plan).limits),
      generator_(plan, checkpoint, {device, cudaStreamPerThread, progress, base}),
      worker_(&Model::work, this, resolve(device) == Device::gpu ? require_gpu().ordinal : -1) {}

Model::~Model() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    for (const auto& [sequence, reply] : running_) generator_.cancel(sequence);
  }
  has_work_.notify_one();
  worker_.join();
}

std::vector<std::shared_ptr<Reply>> Model::submit(const std::vector<Request>& requests) {
  std::vector<std::shared_ptr<Reply>> replies;
  for (const Request& request : requests) {
    check_request(limits_, request);
    replies.push_back(std::make_shared<Reply>(Reply{request}));
  }
  const std::scoped_lock lock(mutex_);
  waiting_.insert(waiting_.end(), replies.begin(), replies.end());
  has_work_.notify_one();
  return replies;
}

std::tuple<std::vector<int>, Finish, double> Model::take(Reply& reply) {
  std::unique_lock lock(mutex_);
  const auto has_tokens = [&] { return reply.taken < reply.tokens.size(); };
  has_news_.wait_for(lock, std::chrono::milliseconds(20),
                     [&] { return has_tokens() || reply.error; });
  if (reply.error && !has_tokens()) std::rethrow_exception(reply.error);
  const size_t first = std::exchange(reply.taken, reply.tokens.size());
  return {std::vector<int>{reply.tokens.begin() + static_cast<i64>(first), reply.tokens.end()},
          reply.finish,
          std::chrono::duration<double>(reply.latest_token - reply.first_token).count()};
}

void Model::cancel(Reply& reply) {
  const std::scoped_lock lock(mutex_);
  reply.cancelled = true;
  generator_.cancel(reply.sequence);
}

void Model::work(int gpu) {
  for (std::unique_lock lock(mutex_);;) {
    has_work_.wait(lock, [&] { return closing_ || !waiting_.empty() || !running_.empty(); });
    if (closing_) return;
    admit();
    lock.unlock();
    std::exception_ptr error;
    try {
      if (gpu >= 0) check_cuda(cudaSetDevice(gpu), "use the GPU");
      generator_.run([&](const Token& token) { receive(token); });
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    retire(error);
  }
}

void Model::admit() {
  for (; !waiting_.empty() && std::ssize(running_) < limits_.batch; waiting_.pop_front()) {
    Reply& reply = *waiting_.front();
    if (reply.cancelled) continue;
    try {
      start(reply);
    } catch (const InputError&) {
      return;  // It fits an empty cache, as `submit` has checked, so its turn will come.
    }
    running_[reply.sequence] = waiting_.front();
  }
}

void Model::start(Reply& reply) {
  Request request = reply.request;
  std::vector<int>& prompt = request.prompt;
  const std::optional<Kept> kept = std::exchange(kept_, std::nullopt);
  const bool continues =
      kept && std::ranges::mismatch(kept->tokens, prompt).in1 == kept->tokens.end();
  if (continues) prompt.erase(prompt.begin(), prompt.begin() + std::ssize(kept->tokens));
  if (kept && !continues) generator_.close(kept->sequence);
  const int sequence = continues ? kept->sequence : generator_.open();
  try {
    generator_.submit(sequence, request);
  } catch (const InputError&) {
    generator_.close(sequence);
    throw;
  }
  reply.sequence = sequence;
}

void Model::receive(const Token& token) {
  const std::scoped_lock lock(mutex_);
  Reply& reply = *running_.at(token.sequence);
  reply.latest_token = std::chrono::steady_clock::now();
  if (reply.tokens.empty()) reply.first_token = reply.latest_token;
  reply.tokens.push_back(token.id);
  reply.finish = token.finish;
  has_news_.notify_all();
}

/// An error ends every reply of its batch that has not finished.
void Model::retire(const std::exception_ptr& error) {
  for (auto at = running_.begin(); at != running_.end();) {
    Reply& reply = *at->second;
    if (reply.finish == Finish::not_yet) reply.error = error;
    if (reply.finish == Finish::not_yet && !reply.cancelled && !error) {
      ++at;
      continue;
    }
    if (running_.size() == 1 && !error) {
      kept_ = {reply.sequence, reply.request.prompt};
      kept_->tokens.insert(kept_->tokens.end(), reply.tokens.begin(), reply.tokens.end());
    } else {
      generator_.close(reply.sequence);
    }
    reply.sequence = -1;
    at = running_.erase(at);
  }
  has_news_.notify_all();
}

}  // namespace mpk::python
