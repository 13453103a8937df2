#!/usr/bin/env bash
# Builds into build/<back end>, or CROSSWAVE_BUILD_FOLDER, installing what is missing.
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
folder=${CROSSWAVE_BUILD_FOLDER:-build/$backend}
"$cmake" --preset "$backend" -B "$folder" --log-level=WARNING "-DCROSSWAVE_EXTRA_ARCHITECTURES=$cards" "$@" >/dev/null
"$cmake" --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
say "built $folder/lib/libcrosswave.so and $folder/bin/crosswave-bench"
