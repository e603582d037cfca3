#include "runtime/executor/bind_file.h"

#include "runtime/io/convert.h"
#include "runtime/io/fail.h"

namespace mpk {

HostTensor tensor_as(const Safetensors& file, const TensorInfo& wanted) {
  HostTensor found = file.tensor(wanted.name, wanted);
  const DType type = found.info.dtype;
  if (type == wanted.dtype || !is_float(type) || !is_float(wanted.dtype) ||
      found.info.shape != wanted.shape) {
    check_matches("tensor", wanted, found.info);
    return found;
  }
  return converted(found, wanted);
}

std::vector<std::string> bind_file(Session& session, const std::filesystem::path& path,
                                   Stream stream) {
  const Safetensors file(path);
  std::vector<std::string> names;
  for (const Buffer::Kind kind : {Buffer::weight, Buffer::state}) {
    const PlanData& plan = session.plan();
    for (const TensorInfo& wanted : kind == Buffer::weight ? plan.weights : plan.states) {
      if (!file.has(wanted.name)) continue;
      const HostTensor tensor = in_context(path.string(), [&] { return tensor_as(file, wanted); });
      session.bind(kind, wanted, tensor.data.get(), stream);
      names.push_back(wanted.name);
    }
  }
  if (names.empty() && !session.plan().weights.empty())
    fail("{}: it has none of the graph's weights, such as {}", path.string(),
         quote(session.plan().weights.front().name));
  return names;
}

}  // namespace mpk
