#pragma once

#include <stdexcept>

namespace mpk {

/// Base of every error that mpk throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A graph, plan, tensor, file or option cannot be used. Nothing has run.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A CUDA call failed, or a run missed a deadline, read an index out of range or made NaN logits.
class RunError : public Error {
 public:
  using Error::Error;
};

}  // namespace mpk
