// The one list of a struct's fields, from which come its JSON in a plan and its initialiser in a
// kernel's source. Fields are ints, enums, structs that have such a list, or arrays of those.
#pragma once

#ifdef __CUDACC__
#define MPK_FIELDS(...) static_assert(true)
#else
/// Defines `visit_fields(object, visit)`, which calls `visit(name, field)` for each field. It does
/// not compile if one is missing.
#define MPK_FIELDS(Struct, ...)                                            \
  template <class Visit>                                                   \
  void visit_fields(Struct& object, Visit visit) {                         \
    {                                                                      \
      [[maybe_unused]] auto& [__VA_ARGS__] = object;                       \
    }                                                                      \
    MPK_RESCAN(MPK_RESCAN(MPK_RESCAN(MPK_RESCAN(MPK_VISIT(__VA_ARGS__))))) \
  }                                                                        \
  static_assert(true)

// The preprocessor has no loops, so each rescan of the text expands one more field.
#define MPK_VISIT(field, ...)  \
  visit(#field, object.field); \
  __VA_OPT__(MPK_VISIT_AGAIN MPK_PARENTHESES(__VA_ARGS__))
#define MPK_VISIT_AGAIN() MPK_VISIT
#define MPK_PARENTHESES ()
#define MPK_RESCAN(...) \
  MPK_SAME(MPK_SAME(MPK_SAME(MPK_SAME(MPK_SAME(MPK_SAME(MPK_SAME(MPK_SAME(__VA_ARGS__))))))))
#define MPK_SAME(...) __VA_ARGS__
#endif
