#include "mpk/generator.h"

#include "runtime/checkpoint/stop_tokens.h"
#include "runtime/serve/conversations.h"
#include "runtime/serve/weights.h"

namespace mpk {

Generator::Generator(const Plan& plan, const std::filesystem::path& checkpoint,
                     const GeneratorOptions& options) {
  conversations_ =
      std::make_unique<Conversations>(plan, model_weights(plan, checkpoint, options),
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
