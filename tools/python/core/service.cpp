#include "tools/python/core/service.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "runtime/checkpoint/stop_tokens.h"
#include "runtime/device/cuda.h"
#include "runtime/serve/service.h"
#include "runtime/serve/weights.h"
#include "tasks/attention/paged/params.h"
#include "tools/python/core/gil.h"

namespace mpk::python {
namespace {

namespace nb = nanobind;
using WithGilReleased = nb::call_guard<WithoutGil>;

/// Also lets Ctrl-C stop the loading.
void report_progress(nb::handle callback, const LoadProgress& progress) {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (!callback.is_none()) callback(progress.done);
}

/// Calls Python from the service's thread, which may also be the last to hold it.
struct Constraint {
  explicit Constraint(nb::handle function)
      : callable(function.inc_ref().ptr(), [](PyObject* object) {
          const nb::gil_scoped_acquire held;
          Py_DECREF(object);
        }) {}

  /// Python gets memory of its own, since it may keep a view of that.
  void operator()(std::optional<int> previous, std::span<u32> mask) const {
    const nb::gil_scoped_acquire held;
    const nb::bytearray words(mask.data(), mask.size_bytes());
    const nb::object view = nb::steal(PyMemoryView_FromObject(words.ptr())).attr("cast")("i");
    try {
      nb::handle(callable.get())(previous, view);
    } catch (const nb::python_error& error) {
      fail<RunError>("the constraint failed: {}", nb::str(error.value()).c_str());
    }
    std::memcpy(mask.data(), words.data(), std::min(words.size(), mask.size_bytes()));
  }

  std::shared_ptr<PyObject> callable;
};

/// A forked process lacks the service's thread, and may have a copy of a lock that it held.
class OfProcess {
 public:
  [[nodiscard]] bool is_here() const { return process_ == getpid(); }
  void check_is_here() const {
    if (!is_here())
      fail<RunError>(
          R"(a model does not survive a fork; start the process with "spawn", and load it there)");
  }

 private:
  pid_t process_ = getpid();
};

class OwnService : public OfProcess {
 public:
  OwnService(const Plan& plan, const std::filesystem::path& folder, Device device,
             const std::filesystem::path& base, nb::handle progress, const std::string& draft) {
    const GeneratorOptions options{device, cudaStreamPerThread,
                                   std::bind_front(report_progress, progress), base, draft};
    service_ = std::make_unique<Service>(plan, model_weights(plan, folder, options),
                                         read_stop_tokens(folder, base), options);
  }
  OwnService(const OwnService&) = delete;
  OwnService& operator=(const OwnService&) = delete;
  ~OwnService() {
    close();
    if (!is_here()) std::ignore = service_.release();
  }

  /// The service's thread may need the GIL before it can end.
  void close() const {
    const WithoutGil released;
    if (is_here()) service_->close();
  }
  Service* operator->() const {
    check_is_here();
    return service_.get();
  }

 private:
  std::unique_ptr<Service> service_;
};

/// Cancels its job when Python drops it, so that no interrupt can leave a reply without an owner.
class OwnJob : public OfProcess {
 public:
  explicit OwnJob(std::shared_ptr<Job> job) : job_(std::move(job)) {}
  OwnJob(OwnJob&&) noexcept = default;
  OwnJob& operator=(OwnJob&&) = delete;
  ~OwnJob() { cancel(); }

  void cancel() const {
    if (job_) job_->cancelled = true;
  }
  Job* operator->() const {
    check_is_here();
    return job_.get();
  }

 private:
  std::shared_ptr<Job> job_;
};

/// As a dataclass's, from the properties of the object's class.
nb::str repr_of_fields(nb::handle self) {
  nb::list fields;
  for (const nb::handle name : self.type().attr("__dict__")) {
    if (PyObject_TypeCheck(self.type().attr(name).ptr(), &PyProperty_Type) != 0)
      fields.append(nb::str("{}={!r}").format(name, self.attr(name)));
  }
  return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(fields));
}

void define_request(nb::module_& module) {
  nb::class_<ServiceRequest>(module, "Request")
      .def(nb::init<>())
      .def_rw("prompt", &ServiceRequest::prompt)
      .def_rw("max_new", &ServiceRequest::max_new)
      .def_rw("min_new", &ServiceRequest::min_new)
      .def_rw("temperature", &ServiceRequest::temperature)
      .def_rw("top_k", &ServiceRequest::top_k)
      .def_rw("top_p", &ServiceRequest::top_p)
      .def_rw("min_p", &ServiceRequest::min_p)
      .def_rw("seed", &ServiceRequest::seed)
      .def_rw("repetition_penalty", &ServiceRequest::repetition_penalty)
      .def_rw("presence_penalty", &ServiceRequest::presence_penalty)
      .def_rw("frequency_penalty", &ServiceRequest::frequency_penalty)
      .def_rw("logit_bias", &ServiceRequest::logit_bias)
      .def_rw("first_suppressed", &ServiceRequest::first_suppressed)
      .def_rw("bad_words", &ServiceRequest::bad_words)
      .def_rw("no_repeat_ngram", &ServiceRequest::no_repeat_ngram)
      .def_rw("stop_at_eos", &ServiceRequest::stop_at_eos)
      .def_rw("stop_tokens", &ServiceRequest::stop_tokens)
      .def_rw("logprobs", &ServiceRequest::logprobs, nb::arg().none())
      .def_rw("prompt_logprobs", &ServiceRequest::prompt_logprobs, nb::arg().none())
      .def_rw("repeatable", &ServiceRequest::repeatable)
      .def_rw("cache_salt", &ServiceRequest::cache_salt)
      .def_prop_rw(
          "constraint",
          [](const ServiceRequest& self) {
            const auto* own = self.constraint.target<Constraint>();
            return own == nullptr ? nb::none() : nb::borrow(own->callable.get());
          },
          [](ServiceRequest& self, nb::handle function) {
            self.constraint = nullptr;
            if (!function.is_none()) self.constraint = Constraint(function);
          },
          nb::for_setter(nb::arg().none()));
}

void define_job(nb::module_& module) {
  nb::enum_<Finish>(module, "Finish")
      .value("not_yet", Finish::not_yet)
      .value("eos", Finish::eos)
      .value("length", Finish::length);
  nb::class_<Logprobs>(module, "Logprobs")
      .def_ro("token", &Logprobs::token)
      .def_ro("logprob", &Logprobs::logprob)
      .def_ro("top", &Logprobs::top)
      .def("__repr__", repr_of_fields);
  nb::class_<News>(module, "News")
      .def_ro("tokens", &News::tokens)
      .def_ro("logprobs", &News::logprobs, nb::rv_policy::copy)
      .def_ro("prompt_logprobs", &News::prompt_logprobs, nb::rv_policy::copy)
      .def_ro("finish", &News::finish)
      .def_ro("cached_tokens", &News::cached_tokens)
      .def_prop_ro("drafted_tokens", [](const News& self) { return self.passes.drafted; })
      .def_prop_ro("accepted_tokens", [](const News& self) { return self.passes.accepted; })
      .def_ro("queue_seconds", &News::queue_seconds)
      .def_ro("first_token_seconds", &News::first_token_seconds)
      .def_ro("decode_seconds", &News::decode_seconds);
  nb::class_<Inbox>(module, "Inbox")
      .def(nb::new_([] { return std::make_shared<Inbox>(); }))
      .def("fileno", &Inbox::descriptor)
      .def("drain", &Inbox::drain);
  nb::class_<OwnJob>(module, "Job")
      .def("take",
           [](const OwnJob& self, bool wait) {
             if (!wait) return self->take({});
             // Briefly, so that the caller can handle signals.
             const WithoutGil released;
             return self->take(std::chrono::milliseconds(20));
           })
      .def("cancel", &OwnJob::cancel)
      .def("watch", [](const OwnJob& self, Inbox& inbox, u64 key) {
        self->watch(inbox.shared_from_this(), key);
      });
}

}  // namespace

void define_service(nb::module_& module) {
  define_request(module);
  define_job(module);
  nb::class_<ServiceStats>(module, "Stats")
      .def_ro("running", &ServiceStats::running)
      .def_ro("waiting", &ServiceStats::waiting)
      .def_ro("pages", &ServiceStats::pages)
      .def_ro("used_pages", &ServiceStats::used_pages)
      .def_ro("window_pages", &ServiceStats::window_pages)
      .def_ro("used_window_pages", &ServiceStats::used_window_pages)
      .def_ro("cached_pages", &ServiceStats::cached_pages)
      .def_ro("prompt_tokens", &ServiceStats::prompt_tokens)
      .def_ro("cached_tokens", &ServiceStats::cached_tokens)
      .def_ro("new_tokens", &ServiceStats::new_tokens)
      .def_ro("drafted_tokens", &ServiceStats::drafted_tokens)
      .def_ro("accepted_tokens", &ServiceStats::accepted_tokens)
      .def_ro("preemptions", &ServiceStats::preemptions)
      .def_ro("healthy", &ServiceStats::healthy)
      .def("__repr__", repr_of_fields);
  nb::class_<ModelLimits>(module, "Limits")
      .def_ro("batch", &ModelLimits::batch)
      .def_ro("context", &ModelLimits::context)
      .def_prop_ro("cache",
                   [](const ModelLimits& self) { return self.pool_pages * attention::kPageTokens; })
      .def_ro("vocabulary", &ModelLimits::vocabulary);
  nb::class_<OwnService>(module, "Service")
      .def(nb::init<const Plan&, const std::filesystem::path&, Device, const std::filesystem::path&,
                    nb::handle, const std::string&>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg() = "", nb::arg() = nb::none(), nb::arg() = "",
           WithGilReleased())
      .def_prop_ro("limits", [](const OwnService& self) { return self->limits(); })
      .def_prop_ro("stop_tokens", [](const OwnService& self) { return self->stop_tokens(); })
      .def("submit",
           [](const OwnService& self, std::vector<ServiceRequest> requests) {
             const auto jobs = self->submit(std::move(requests));
             return std::vector<OwnJob>(jobs.begin(), jobs.end());
           })
      .def("stats", [](const OwnService& self) { return self->stats(); })
      .def("close", &OwnService::close);
}

}  // namespace mpk::python
