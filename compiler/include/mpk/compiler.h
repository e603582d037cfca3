#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "mpk/plan.h"

namespace mpk {

/// What the plan's kernel is built for.
enum class KernelFor {
  rung,         ///< GPUs of compute capability `cc`.
  present_gpu,  ///< The current GPU, which rehearses `cc` if that is not its own.
  nothing,      ///< No kernel: the plan runs on the host executor only.
};

struct CompileOptions {
  /// The compute capability, as 90 or 120. The default is the current GPU's, or 90 without one.
  std::optional<int> cc = std::nullopt;
  /// Workers. The default is the current GPU's SM count if the kernel is for it, or else a typical
  /// one for `cc`.
  std::optional<int> sms = std::nullopt;
  /// Replaces values of the graph's `dims`.
  std::map<std::string, std::int64_t> dims = {};
  KernelFor kernel = KernelFor::rung;
  /// For a model: "fp8", "fp6", "nvfp4", "mxfp4" or "int4" quantises its layers' matrices as they
  /// load.
  std::string quantize = {};
  /// For a model: "bf16" or "f16". The default is f16 for an f16 checkpoint, and else bf16.
  std::string dtype = {};
  /// For a model: a family file to use in place of those that ship.
  std::filesystem::path family = {};
  /// For a folder that holds only a LoRA adapter: its base checkpoint's folder. The default is the
  /// adapter's `base_model_name_or_path`.
  std::filesystem::path base = {};
  /// For a model: what drafts its tokens. That is "mtp", "lookup", "none", or a drafter's folder.
  /// The default is "mtp" if the checkpoint has that head, and else "lookup".
  std::string draft = {};
  /// For a model: "fp8" halves its KV cache. The default is the model's `dtype`.
  std::string kv_cache_dtype = {};
  /// For a model: whether bf16 matrices are packed in 12 bits a value, which changes none of them.
  /// By default they are, unless the model is too small to gain by it.
  std::optional<bool> lossless = std::nullopt;
};

/// Compiles a JSON graph. It needs no GPU. The sources of its own ops are found from the file's
/// folder, or for a text from the current one.
Plan compile_file(const std::filesystem::path& graph, const CompileOptions& options = {});
Plan compile_text(std::string_view json, const CompileOptions& options = {});

/// Compiles a Hugging Face checkpoint's folder, for Generator. The plan holds no weight. Its dims
/// are `batch`, the most open sequences (1); `context`, the most tokens in one (the model's, up to
/// 8,192); and `cache`, the tokens that all of them can hold together (batch x context). Layers
/// with a sliding window have `window_cache` in place of that (enough for the batch).
Plan compile_model(const std::filesystem::path& checkpoint, const CompileOptions& options = {});

}  // namespace mpk
