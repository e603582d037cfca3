#include "compiler/check/comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace mpk {
namespace {

/// Infinities and NaNs say nothing of the size of other values.
double finite_squares(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0, [](double sum, double value) {
    return std::isfinite(value) ? sum + value * value : sum;
  });
}

double distance_between(double actual, double reference) {
  if (actual == reference || (std::isnan(actual) && std::isnan(reference))) return 0;
  const double distance = std::abs(actual - reference);
  return std::isnan(distance) ? std::numeric_limits<double>::infinity() : distance;
}

double relative_to(double size, double error) {
  return error == 0 || std::isinf(error) ? error : error / size;
}

}  // namespace

Comparison compare(std::span<const double> actual, std::span<const double> reference,
                   size_t columns, const Rounding& rounding) {
  Comparison result{.reference_squares = finite_squares(reference)};
  const double tensor_rms =
      std::sqrt(result.reference_squares / static_cast<double>(reference.size()));
  for (size_t first = 0; first < reference.size(); first += columns) {
    const double row_norm = std::sqrt(finite_squares(reference.subspan(first, columns)));
    const double rms = std::max(tensor_rms, row_norm / std::sqrt(static_cast<double>(columns)));
    double row_errors = 0;
    for (size_t i = first; i < first + columns; ++i) {
      const double distance = distance_between(actual[i], reference[i]);
      const double error = std::max(0.0, distance - rounding.element);
      result.max_abs = std::max(result.max_abs, distance);
      result.worst_element =
          std::max(result.worst_element, relative_to(std::abs(reference[i]) + rms, error));
      row_errors += error * error;
    }
    const double allowed = rounding.rows.empty() ? 0 : rounding.rows[first / columns];
    result.worst_row =
        std::max(result.worst_row,
                 relative_to(std::max(row_norm, allowed / kRowBound), std::sqrt(row_errors)));
    result.error_squares += row_errors;
  }
  return result;
}

double Comparison::relative_l2() const {
  return std::sqrt(relative_to(reference_squares, error_squares));
}

bool Comparison::passed_as_a_whole() const {
  return relative_l2() <= kRelativeL2Bound && worst_element <= kElementBound && !stray_write;
}

bool Comparison::passed() const { return passed_as_a_whole() && worst_row <= kRowBound; }

void Comparison::merge(const Comparison& other) {
  max_abs = std::max(max_abs, other.max_abs);
  worst_element = std::max(worst_element, other.worst_element);
  worst_row = std::max(worst_row, other.worst_row);
  error_squares += other.error_squares;
  reference_squares += other.reference_squares;
  stray_write |= other.stray_write;
}

}  // namespace mpk
