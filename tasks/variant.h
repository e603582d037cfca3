// A task type's `Variant` struct, its template argument, in a form that any code can hold.
#pragma once

#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include "tasks/pipeline/config.h"

namespace mpk {

/// The words of a struct that has MPK_FIELDS.
using VariantFields = std::vector<int>;

template <class Variant>
VariantFields to_fields(const Variant& variant) {
  VariantFields fields(sizeof(Variant) / sizeof(int));
  std::memcpy(fields.data(), &variant, sizeof(Variant));
  return fields;
}

template <class Variant>
Variant from_fields(const VariantFields& fields) {
  Variant variant{};
  std::memcpy(static_cast<void*>(&variant), fields.data(), sizeof(Variant));
  return variant;
}

/// The name of each word of such a struct, such as "product.gated" or "tensor.2.rows".
template <class Struct>
std::vector<std::string> field_names() {
  Struct object{};
  std::vector<std::string> names(sizeof(Struct) / sizeof(int));
  const auto name = [&]<class T>(const auto& self, const std::string& path, T& field) -> void {
    if constexpr (std::is_array_v<T>) {
      for (size_t i = 0; i < std::extent_v<T>; ++i)
        self(self, path + std::to_string(i) + ".", field[i]);
    } else if constexpr (std::is_class_v<T>) {
      visit_fields(field,
                   [&](const char* own, auto& member) { self(self, path + own + ".", member); });
    } else {
      const auto offset = reinterpret_cast<char*>(&field) - reinterpret_cast<char*>(&object);
      names.at(offset / sizeof(int)) = path.substr(0, path.size() - 1);
    }
  };
  name(name, "", object);
  return names;
}

constexpr const char* enum_name(DType /*value*/) { return "DType"; }
constexpr const char* enum_name(TaskSet /*value*/) { return "TaskSet"; }
constexpr const char* enum_name(NarrowMma /*value*/) { return "NarrowMma"; }

/// A value as C++ source, such as `{.type = DType{1}, .rows = 8, }`.
template <class T>
std::string initialiser(T& value) {
  std::string text = "{";
  if constexpr (std::is_array_v<T>) {
    for (auto& element : value) text += initialiser(element) + ", ";
  } else if constexpr (std::is_class_v<T>) {
    visit_fields(value, [&](const char* name, auto& field) {
      text += "." + std::string(name) + " = " + initialiser(field) + ", ";
    });
  } else if constexpr (std::is_enum_v<T>) {
    text = enum_name(value) + text + std::to_string(static_cast<int>(value));
  } else {
    return std::to_string(value);
  }
  return text + "}";
}

}  // namespace mpk
