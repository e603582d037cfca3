#pragma once

#include <vector>

#include "runtime/checkpoint/quantised_form.h"

namespace mpk::test {

/// What loading must make of a matrix: its codes, and then `form.all_scales()`. It works on the
/// host, one value after another.
std::vector<HostTensor> reference_quantise(const HostTensor& matrix, const QuantisedForm& form);

}  // namespace mpk::test
