// Checks that host twins touch only what their task types declare. The events and the verifier's
// proof rest on those declarations.
#pragma once

#include <functional>
#include <set>

#include "tests/support/graphs.h"

namespace mpk::test {

struct Audit {
  std::set<std::string> types;  ///< Of the tasks that were audited.
  /// The first fault of each task type that has one.
  std::map<std::string, std::string> faults;
  /// Changes each declared access before it is checked.
  std::function<void(Access&)> alter = [](Access& /*access*/) {};

  /// Runs the graph on the host in the table's order, and audits some tasks of each operation.
  ///
  /// Such a task also runs on copies of its operands, in which every undeclared byte is poison. It
  /// must write the same results there, and change nothing that it does not declare as written.
  void add(const GraphCase& graph);
};

}  // namespace mpk::test
