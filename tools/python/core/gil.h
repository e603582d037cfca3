#pragma once

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

namespace mpk::python {

/// Releases the GIL for its lifetime. At exit, Python before 3.14 unwinds a daemon thread that asks
/// for it again, which would abort the process from a destructor. So that thread sleeps instead.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace mpk::python
