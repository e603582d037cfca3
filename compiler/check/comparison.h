// How far a result is from its reference, and how far it may be.
#pragma once

#include <span>
#include <string>

namespace mpk {

/// Of a tensor as a whole: |error| / |reference|. Rounding to bf16 once gives about 1.7e-3.
constexpr double kRelativeL2Bound = 1e-2;
/// The same for each row, since a row of small values hardly counts in its tensor's norm.
constexpr double kRowBound = 2e-2;
/// Of each element: |error| / (|reference| + RMS), with the larger of its row's RMS and its
/// tensor's. One wrong element hardly moves the L2 norm, but breaks this.
constexpr double kElementBound = 1.0 / 16;

struct Comparison {
  std::string name;
  double max_abs = 0;
  double worst_element = 0;  ///< In the units of kElementBound.
  double worst_row = 0;      ///< In the units of kRowBound.
  double error_squares = 0, reference_squares = 0;
  bool stray_write = false;  ///< To the guard bytes, or to rows that are not live.

  [[nodiscard]] double relative_l2() const;
  /// Whether it keeps every bound but that of rows.
  [[nodiscard]] bool passed_as_a_whole() const;
  [[nodiscard]] bool passed() const;

  /// Takes in the comparison of further rows.
  void merge(const Comparison& other);
};

/// The errors that a right result may have, however small its values are.
struct Rounding {
  double element = 0;            ///< Of a value too small for its type to hold.
  std::span<const double> rows;  ///< The L2 error of each row, for kRowBound alone. May be empty.
};

/// Compares whole rows. An infinity or a NaN, on either side, is an infinite error unless the other
/// side has it too.
Comparison compare(std::span<const double> actual, std::span<const double> reference,
                   size_t columns, const Rounding& rounding = {});

}  // namespace mpk
