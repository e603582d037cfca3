// Graphs of the decoder's ops, for the host executor and the GPU alike.
#pragma once

#include "tests/support/graphs.h"

namespace mpk::test {

/// Every layout of attention, the other decoder ops on their own, and the model families.
std::vector<GraphCase> decoder_cases();

/// `sample` -> "drawn" and `argmax` -> "best", on the input "logits".
std::string choice_graph(int rows, int width, const char* type = "f32");

}  // namespace mpk::test
