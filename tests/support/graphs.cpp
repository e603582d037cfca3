#include "tests/support/graphs.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "tasks/formats/numbers.h"

namespace mpk::test {

std::filesystem::path shipped(const std::string& name) {
  return std::filesystem::path(MPK_SOURCE_DIR) / "graphs" / (name + ".json");
}

CompileOptions host_options(int sms, std::map<std::string, i64> dims) {
  return {.cc = 90, .sms = sms, .dims = std::move(dims), .kernel = KernelFor::nothing};
}

Plan small_stack(CompileOptions options) {
  options.dims.insert({{"layers", 3}, {"hidden", 320}, {"inter", 1000}});
  return compile_file(shipped("mlp_stack"), options);
}

Plan altered(const Plan& plan, const std::function<void(PlanData&)>& change) {
  PlanData data = PlanData::of(plan);
  change(data);
  return PlanData::wrap(std::move(data));
}

HostTensor tensor_of(const TensorInfo& info, const std::function<double(i64)>& value) {
  const std::shared_ptr<char[]> data = std::make_unique<char[]>(info.bytes());
  const i64 columns = columns_of(info);
  const i64 pitch = row_bytes(info);
  for (i64 i = 0; i < static_cast<i64>(info.elements()); ++i) {
    if (info.dtype == DType::i32) {
      set_integer(data.get() + 4 * i, static_cast<int>(value(i)));
    } else {
      set_element(info.dtype, data.get() + i / columns * pitch, i % columns,
                  static_cast<float>(value(i)));
    }
  }
  return {info, data};
}

TempDir::TempDir() {
  std::string name = std::filesystem::temp_directory_path() / "mpk-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail("cannot make a temporary folder");
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::put(const std::string& name, std::string_view bytes) const {
  write_file(path_ / name, {bytes});
  return path_ / name;
}

std::string contents(const std::filesystem::path& path) { return read_file(path, size_t{1} << 30); }

Outcome run_program(const std::vector<std::string>& arguments) {
  const TempDir dir;
  const std::string log = dir / "log";
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = const_cast<char*>(arguments[i].c_str());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start {}", arguments[0]);
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, contents(log)};
}

}  // namespace mpk::test
