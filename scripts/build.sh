#!/usr/bin/env bash
# Builds into build/<back end>, installing what is missing.
# usage: scripts/build.sh [cuda|rocm|emu] [CMake options...]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

asked=
if [[ ${1:--} != -* ]]; then asked=$1 && shift; fi
backend=$(choose_backend "$asked")
"$root/scripts/setup.sh" "$backend"
use_unpacked_packages

cmake=cmake
if [[ $backend == rocm ]] && ! has_rocm; then cmake=$tools/rocm/bin/cmake; fi
cards=$(local_architectures "$backend" | paste -sd,)

cd "$root"
"$cmake" --preset "$backend" --log-level=WARNING "-DCROSSWAVE_EXTRA_ARCHITECTURES=$cards" "$@" >/dev/null
"$cmake" --build --preset "$backend" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
say "built build/$backend/lib/libcrosswave.so and build/$backend/bin/crosswave-bench"
