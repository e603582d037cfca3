#include "tests/ops/cases/cases.h"

namespace mpk::test {

GraphCase shared_cache_case() {
  return {R"({"version": 1, "dims": {"batch": 96},
    "inputs": {"q": {"shape": ["batch", 256]}, "k": {"shape": ["batch", 128]},
               "v": {"shape": ["batch", 128]}, "pages": {"shape": [2, 2], "dtype": "i32"},
               "first": {"shape": [2], "dtype": "i32"}, "second": {"shape": [2], "dtype": "i32"}},
    "state": {"keys": {"shape": [4, 64, 128]}, "values": {"shape": [4, 64, 128]}},
    "layers": [
      {"op": "attention", "query": "q", "key": "k", "value": "v", "key_cache": "keys",
       "value_cache": "values", "positions": "first", "pages": "pages", "head_size": 64,
       "output": "a"},
      {"op": "attention", "query": "q", "key": "v", "value": "k", "key_cache": "keys",
       "value_cache": "values", "positions": "second", "pages": "pages", "head_size": 64,
       "output": "b"}],
    "outputs": ["a", "b"]})",
          7, 96};
}

}  // namespace mpk::test
