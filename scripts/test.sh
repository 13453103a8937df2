#!/usr/bin/env bash
# Builds, then runs the ctest suites: on the GPU, or on every emulated chip.
# usage: scripts/test.sh [cuda|rocm|emu] [ctest options...]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

asked=
if [[ ${1:--} != -* ]]; then asked=$1 && shift; fi
backend=$(choose_backend "$asked")
"$root/scripts/build.sh" "$backend"
use_unpacked_packages

cd "$root"
ctest --preset "$backend" --parallel "$(nproc)" "$@"
