// mpk._core. Its signatures stand in mpk/_core.pyi.
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <nvrtc.h>

#include "compiler/model/capacity.h"
#include "compiler/model/import.h"
#include "mpk/compiler.h"
#include "runtime/device/cuda.h"
#include "runtime/device/gpu.h"
#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "runtime/plan/ladder.h"
#include "tasks/formats/numbers.h"
#include "tools/python/core/gil.h"
#include "tools/python/core/runner.h"
#include "tools/python/core/service.h"

namespace mpk::python {
namespace {

using Released = nb::call_guard<WithoutGil>;

/// A message may quote bytes that are not UTF-8, which "%s" replaces.
template <class Kind>
nb::object define_error(nb::module_& module, const std::string& name, nb::handle bases) {
  const nb::object type =
      nb::steal(PyErr_NewException(("mpk." + name).c_str(), bases.ptr(), nullptr));
  module.attr(name.c_str()) = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Kind& error) {
          PyErr_Format(static_cast<PyObject*>(python_type), "%s", error.what());
        }
      },
      type.inc_ref().ptr());
  return type;
}

/// Gives each value whole bytes.
void encode(const nb::ndarray<const float, nb::c_contig, nb::device::cpu>& values, DType type,
            const nb::ndarray<u8, nb::c_contig, nb::device::cpu>& bytes) {
  parallel_for(static_cast<i64>(values.size()), 1 << 16, [&](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i)
      set_element(type, bytes.data() + i * size_of(type), 0, values.data()[i]);
  });
}

void define_tensors(nb::module_& module) {
  nb::enum_<DType> types(module, "DType");
  for (DType type = DType::bf16; type <= DType::int4; type = DType{static_cast<int>(type) + 1})
    types.value(std::string(to_string(type)).c_str(), type);
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_ro("dtype", &TensorInfo::dtype)
      .def_prop_ro("shape",
                   [](const TensorInfo& tensor) { return nb::tuple(nb::cast(tensor.shape)); })
      .def("__repr__", [](const TensorInfo& tensor) {
        return fmt::format("<{}: {}>", tensor.name, type_and_shape(tensor));
      });
  module.def("encode", encode, Released());
}

void define_compiler(nb::module_& module) {
  nb::enum_<Device>(module, "Device")
      .value("auto", Device::automatic)
      .value("gpu", Device::gpu)
      .value("cpu", Device::cpu);
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def("__init__",
           [](CompileOptions* self, Device device) {
             const bool on_gpu = resolve(device) == Device::gpu;
             new (self)
                 CompileOptions{.kernel = on_gpu ? KernelFor::present_gpu : KernelFor::nothing};
           })
      .def_rw("cc", &CompileOptions::cc)
      .def_rw("dims", &CompileOptions::dims)
      .def_rw("lossless", &CompileOptions::lossless)
      .def_rw("kv_cache_dtype", &CompileOptions::kv_cache_dtype)
      .def_rw("quantize", &CompileOptions::quantize)
      .def_rw("dtype", &CompileOptions::dtype)
      .def_rw("family", &CompileOptions::family)
      .def_rw("base", &CompileOptions::base)
      .def_rw("draft", &CompileOptions::draft);
  nb::class_<Plan>(module, "Plan")
      .def_static("load", &Plan::load, Released())
      .def_prop_ro("source", [](const Plan& plan) { return PlanData::of(plan).source; })
      .def_prop_ro("dims", [](const Plan& plan) { return PlanData::of(plan).dims; })
      .def("save", &Plan::save, Released());
  module.def(
      "write_file",
      [](const std::filesystem::path& path, const std::string& text) { write_file(path, {text}); },
      Released());
  module.def("compile_file", compile_file, Released());
  module.def("compile_text", compile_text, Released());
  module.def("compile_model", compile_model, Released());
  module.def("fit_capacity", fit_capacity, Released());
  module.def("context_limit", context_limit, nb::arg(), nb::arg() = CompileOptions{});
}

void define_runner(nb::module_& module) {
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Plan&, Device>(), Released())
      .def_prop_ro("gpu", &Runner::gpu)
      .def_prop_ro("batch", [](const Runner& self) { return self.plan().batch(); })
      .def("tensors",
           [](const Runner& self) {
             const PlanData& plan = self.plan();
             return std::vector{plan.inputs, plan.weights, plan.states, plan.outputs};
           })
      .def("bind", &Runner::bind)
      .def("bind_file", &Runner::bind_file)
      .def("run", &Runner::run)
      .def("synchronize", &Runner::synchronize);
  module.def("save_tensors", save_tensors);
}

void define_facts(nb::module_& module) {
  module.def("driver_version", [] {
    int version = 0;
    check_cuda(cudaDriverGetVersion(&version), "read the driver's version");
    return std::pair(version / 1000, version % 1000 / 10);
  });
  module.def("nvrtc_version", [] {
    std::pair<int, int> version;
    nvrtcVersion(&version.first, &version.second);
    return version;
  });
  nb::class_<Gpu>(module, "Gpu")
      .def_ro("name", &Gpu::name)
      .def_ro("cc", &Gpu::cc)
      .def_ro("sms", &Gpu::sms)
      .def_ro("shared_bytes", &Gpu::shared_bytes);
  module.def("find_gpu", find_gpu);
  nb::class_<Rung>(module, "Rung")
      .def_ro("target", &Rung::target)
      .def_ro("shared_bytes", &Rung::shared_bytes)
      .def_ro("bulk_copy", &Rung::bulk_copy)
      .def_prop_ro("task_set", [](const Rung& rung) { return to_string(rung.task_set); });
  module.def("find_rung", find_rung);
}

}  // namespace
}  // namespace mpk::python

NB_MODULE(_core, module) {
  using namespace mpk::python;
  module.attr("version") = MPK_VERSION;
  const nb::object base = define_error<mpk::Error>(module, "Error", PyExc_Exception);
  define_error<mpk::InputError>(module, "InputError",
                                nb::make_tuple(base, nb::handle(PyExc_ValueError)));
  define_error<mpk::RunError>(module, "RunError",
                              nb::make_tuple(base, nb::handle(PyExc_RuntimeError)));
  define_tensors(module);
  define_compiler(module);
  define_runner(module);
  define_service(module);
  define_facts(module);
}
