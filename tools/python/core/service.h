#pragma once

#include <nanobind/nanobind.h>

namespace mpk::python {

/// Defines Service, and the types that go in and out of it.
void define_service(nanobind::module_& module);

}  // namespace mpk::python
