#include "mpk/generator.h"

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/stop_tokens.h"
#include "runtime/serve/conversations.h"

namespace mpk {

Generator::Generator(const Plan& plan, const std::filesystem::path& checkpoint,
                     const GeneratorOptions& options) {
  const Model& model = Model::of(plan);
  conversations_ = std::make_unique<Conversations>(
      plan, checkpoint_weights(checkpoint, options.base, model.settings, plan.weights()),
      read_stop_tokens(checkpoint, options.base), options);
}
Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

int Generator::open() { return conversations_->open(); }
void Generator::close(int sequence) { conversations_->close(sequence); }
void Generator::submit(int sequence, const Request& request) {
  conversations_->submit(sequence, request);
}
bool Generator::run(const std::function<void(const Token&)>& on_token) {
  return conversations_->run(on_token);
}
void Generator::cancel(int sequence) noexcept { conversations_->cancel(sequence); }

}  // namespace mpk
