#!/usr/bin/env bash
# The whole matrix, of which .ci/run takes each distinct kernel once: every default target of both GPU back ends, every
# suite on every emulated chip, the older releases of Transformers, the wheel, and the sanitizers. It needs no GPU.
# usage: scripts/check-release.sh [cuda|rocm|suites|sanitizers...]   (all four by default)
set -euo pipefail
source "$(dirname "$0")/environment.sh"
cd "$root"

check() {
  case $1 in
    cuda | rocm)
      step scripts/build.sh "$1" -DCROSSWAVE_WARNINGS_AS_ERRORS=ON -DCROSSWAVE_ARCHITECTURES=
      step check_gpu_build "$1" ;;
    suites)
      step scripts/setup.sh old-transformers
      step scripts/build.sh emu -DCROSSWAVE_WARNINGS_AS_ERRORS=ON
      step scripts/test.sh emu ;;
    sanitizers) step scripts/sanitize.sh small gfx942 sm_90a ;;
    *) stop "unknown part '$1': it must be cuda, rocm, suites or sanitizers" ;;
  esac
}

export CROSSWAVE_REQUIRE_ORACLES=1
(($#)) || set -- suites cuda rocm sanitizers
scripts/setup.sh isa oracles
for part; do check "$part"; done
say "all is well: $*"
