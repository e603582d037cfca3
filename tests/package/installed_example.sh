#!/usr/bin/env bash
# Installs mpk, builds the example against it outside the checkout, and runs a saved plan.
# Usage: installed_example.sh SOURCE_DIR BUILD_DIR CUDA_ROOT
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export MPK_CACHE_DIR=$work/cache

cmake --install "$2" --prefix "$work/prefix" >/dev/null
cp -r "$1/tools/examples/run_plan" "$work/example"
"$work/prefix/bin/mpk-compile" "$work/example/scale.json" -o "$work/scale.plan"
cmake -S "$work/example" -B "$work/build" -DCMAKE_PREFIX_PATH="$work/prefix" -DCUDAToolkit_ROOT="$3"
cmake --build "$work/build"

libraries=$(ldd "$work/build/run_plan")
[[ $libraries == *libmpk_runtime* && $libraries != *libmpk_compiler* && $libraries != *nvrtc* ]]
"$work/build/run_plan" "$work/scale.plan" | tee "$work/output"
grep -qx 'y = 3 6 9 12' "$work/output"
