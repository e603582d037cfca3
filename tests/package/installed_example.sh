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

# The runtime alone names the command that upgrades an old plan.
old=$1/tests/data/format1/graph.plan
"$work/build/run_plan" "$old" 2>"$work/output" && exit 1
grep -q 'mpk-compile OLD -o NEW' "$work/output"
"$work/prefix/bin/mpk-compile" "$old" -o "$work/new.plan"
[[ $(od -An -j8 -N1 -tu1 "$work/new.plan") -gt 1 ]]

# A program that links the compiler opens it, though it calls nothing there.
sed -i 's/mpk::runtime/mpk::compiler/' "$work/example/CMakeLists.txt"
cmake --build "$work/build"
[[ $("$work/build/run_plan" "$old" 2>&1) != *'mpk-compile OLD'* ]]
