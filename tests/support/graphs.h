// Graphs, plans and files for tests.
#pragma once

#include <filesystem>
#include <functional>

#include "mpk/compiler.h"
#include "runtime/io/tensor.h"
#include "runtime/plan/plan_data.h"

namespace mpk::test {

/// The path of a graph that ships.
std::filesystem::path shipped(const std::string& name);

/// For the host executor: cc90, no kernel.
CompileOptions host_options(int sms = 132, std::map<std::string, i64> dims = {});

/// Three layers of mlp_stack, small enough for any test.
Plan small_stack(CompileOptions options = host_options(7));

/// A copy of a plan with something changed, which has not been verified.
Plan altered(const Plan& plan, const std::function<void(PlanData&)>& change);

struct GraphCase {
  std::string json;
  int workers;
  int live_rows;
  int host_cc = 90;  ///< The rung to compile for, when the host executor runs it.
};

/// Its element i is `value(i)`.
HostTensor tensor_of(const TensorInfo& info, const std::function<double(i64)>& value);

/// A folder that is removed with this object.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  std::string operator/(const std::string& name) const { return (path_ / name).string(); }
  /// Writes a file, and gives its path.
  std::string put(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

std::string contents(const std::filesystem::path& path);

struct Outcome {
  int status;
  std::string output;  ///< Standard output and standard error.
};
Outcome run_program(const std::vector<std::string>& arguments);

}  // namespace mpk::test
