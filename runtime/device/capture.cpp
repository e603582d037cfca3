#include "runtime/device/capture.h"

#include <chrono>
#include <cstdlib>
#include <future>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/device/cuda.h"

namespace mpk {
namespace {

using Share = std::shared_ptr<void>;

/// A user object's destructor may not call CUDA, so another thread drops each share.
class Releaser {
 public:
  /// Never destroyed, since the driver may call back while the process exits.
  static Releaser& get() {
    static Releaser* const releaser = [] {
      std::atexit([] { get().finish(); });
      return new Releaser;
    }();
    return *releaser;
  }

  void release(Share* share) {
    const std::scoped_lock lock(mutex_);
    if (exiting_) return;
    std::erase_if(pending_, [](const std::future<void>& work) {
      return work.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    pending_.push_back(std::async(std::launch::async, [share] {
      // Otherwise freeing memory would break a capture that another thread has under way.
      cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
      cudaThreadExchangeStreamCaptureMode(&mode);
      delete share;
    }));
  }

 private:
  /// Waits for the releases under way, before the CUDA runtime shuts down.
  void finish() {
    std::vector<std::future<void>> pending;
    const std::scoped_lock lock(mutex_);
    exiting_ = true;
    pending.swap(pending_);
  }

  std::mutex mutex_;
  std::vector<std::future<void>> pending_;
  bool exiting_ = false;
};

}  // namespace

void share_with_capture(Stream stream, const std::shared_ptr<void>& resources) {
  constexpr const char* kAction = "let the CUDA graph hold the executor's memory";
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), kAction);
  if (status != cudaStreamCaptureStatusActive) return;
  Releaser::get();
  const auto release = [](void* share) { Releaser::get().release(static_cast<Share*>(share)); };
  cudaUserObject_t object = nullptr;
  check_cuda(cudaUserObjectCreate(&object, new Share(resources), release, 1,
                                  cudaUserObjectNoDestructorSync),
             kAction);
  check_cuda(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove), kAction);
}

}  // namespace mpk
