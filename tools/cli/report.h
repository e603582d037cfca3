#pragma once

#include "runtime/executor/session.h"
#include "runtime/io/json.h"

namespace mpk::cli {

/// Such as "cc120, ampere tasks, 170 SMs".
std::string describe_target(const PlanData& plan);

/// Prints lines for people as they come, or gathers one JSON object.
class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  void add(const std::string& text, const Json& fields = Json::object());
  /// Says what runs where.
  void add_device(const PlanData& plan, Device device);
  /// `rest` ends the line.
  void add_timing(double median_us, double bytes, std::string_view rest);
  /// Writes the timeline of a session's latest run, and says where the time went.
  void add_trace(const Session& session, const std::string& path);
  void finish() const;

  void set(const std::string& key, const Json& value) { object_[key] = value; }

 private:
  bool json_;
  Json object_ = Json::object();
};

}  // namespace mpk::cli
