#!/usr/bin/env bash
# The whole matrix, of which .ci/run takes each distinct kernel once: every default target of both GPU back ends, the
# oldest compilers, every suite on every emulated chip, the older releases of Transformers, the wheels, and the
# sanitizers. It needs no GPU.
# usage: scripts/check-release.sh [suites|cuda|rocm|old-cuda|old-rocm|sanitizers...]   (all by default)
set -euo pipefail
source "$(dirname "$0")/environment.sh"
cd "$root"

# The library alone, for one chip of each record. Further arguments are CMake's.
check_old_compiler() {
  local folder=build/old-$1
  CROSSWAVE_BUILD_FOLDER=$folder step scripts/build.sh "$1" -DCROSSWAVE_WARNINGS_AS_ERRORS=ON -DCROSSWAVE_BUILD_TESTS=OFF \
    -DCROSSWAVE_BUILD_TOOLS=OFF "-DCROSSWAVE_ARCHITECTURES=$2" "${@:3}"
  step scripts/isa-report.py --check "$folder/lib/libcrosswave.so" >"$folder/isa-report.txt"
}

check() {
  case $1 in
    cuda | rocm)
      step scripts/build.sh "$1" -DCROSSWAVE_WARNINGS_AS_ERRORS=ON -DCROSSWAVE_UNITY_BUILD=OFF -DCROSSWAVE_ARCHITECTURES=all
      step check_gpu_build "$1" ;;
    old-cuda)
      step scripts/setup.sh old-cuda
      check_old_compiler cuda sm_80,sm_89,sm_90a "-DCUDAToolkit_ROOT=$tools/cuda-12.4" -DCROSSWAVE_VENDOR_SPARSE=OFF ;;
    old-rocm) CROSSWAVE_CLANG=19 check_old_compiler rocm gfx90a,gfx942,gfx1100,gfx1201 ;;
    suites)
      step scripts/setup.sh old-transformers
      step scripts/build.sh emu -DCROSSWAVE_WARNINGS_AS_ERRORS=ON
      step scripts/test.sh emu ;;
    sanitizers) step scripts/sanitize.sh small gfx942 sm_90a ;;
    *) stop "unknown part '$1': it must be suites, cuda, rocm, old-cuda, old-rocm or sanitizers" ;;
  esac
}

export CROSSWAVE_REQUIRE_ORACLES=1
(($#)) || set -- suites cuda rocm old-cuda old-rocm sanitizers
scripts/setup.sh isa oracles
for part; do check "$part"; done
say "all is well: $*"
