#include "mpk/executor.h"

#include "runtime/executor/bind_file.h"
#include "runtime/executor/session.h"

namespace mpk {

Executor::Executor(const Plan& plan, Device device)
    : session_(std::make_unique<Session>(plan, SessionOptions{.device = device})) {}
Executor::Executor(Executor&&) noexcept = default;
Executor& Executor::operator=(Executor&&) noexcept = default;
Executor::~Executor() = default;

Device Executor::device() const { return session_->device(); }

void Executor::bind_file(const std::filesystem::path& path, Stream stream) {
  mpk::bind_file(*session_, path, stream);
}

void Executor::bind_weight(const TensorInfo& tensor, const void* data, Stream stream) {
  session_->bind(Buffer::weight, tensor, data, stream);
}

void Executor::bind_input(const TensorInfo& tensor, const void* data) {
  session_->bind(Buffer::input, tensor, data);
}

void Executor::bind_output(const TensorInfo& tensor, void* data) {
  session_->bind(Buffer::output, tensor, data);
}

void Executor::run(Stream stream) { run(stream, session_->plan().batch()); }
void Executor::run(Stream stream, int live_rows) { session_->run(stream, live_rows); }
void Executor::synchronize(Stream stream) { session_->synchronize(stream); }

}  // namespace mpk
