#!/usr/bin/env bash
# Runs the tests under sanitizers.
# usage: scripts/sanitize.sh all [CHIP...]   the emulator's suites under ASan and UBSan, with lanes and blocks reversed
#        scripts/sanitize.sh small [CHIP...] only the small cases and a few hardening rounds
#        scripts/sanitize.sh gpu [TOOL]      the long hardening tests under NVIDIA's compute-sanitizer (memcheck)
# CROSSWAVE_TEST_SEED, CROSSWAVE_TEST_ROUNDS and CROSSWAVE_TEST_OPERATIONS steer the hardening tests.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
cd "$root"

export CROSSWAVE_TEST_NO_GUARDS=1 # a stray access to a guard would look like a fair one
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

on_gpu() {
  local tool=${1:-memcheck} tag
  [[ -n $(local_architectures cuda) ]] || stop "found no NVIDIA GPU; 'all' checks every chip's kernels on the emulator"
  has compute-sanitizer || stop "compute-sanitizer, from the CUDA toolkit, is not on PATH or in /usr/local/cuda/bin"
  [[ -n ${CROSSWAVE_TEST_PROGRAMS:-} ]] || scripts/build.sh cuda
  export CROSSWAVE_TEST_ROUNDS=${CROSSWAVE_TEST_ROUNDS:-200}
  for tag in '[random]' '[wild]'; do
    compute-sanitizer --tool "$tool" --error-exitcode 1 "${CROSSWAVE_TEST_PROGRAMS:-build/cuda/bin}/test-hardening" "$tag"
  done
  say "compute-sanitizer's $tool found nothing in $CROSSWAVE_TEST_ROUNDS rounds of each operation"
}

# The library and the file readers are built with the sanitizers. The test programs are the ordinary ones, which load
# that library in place of their own: it holds every kernel and allocates all device memory.
build_for_emulator() {
  if [[ -z ${CROSSWAVE_TEST_PROGRAMS:-} ]]; then scripts/build.sh emu; fi
  use_unpacked_packages
  cmake --preset sanitize --log-level=WARNING "-DCROSSWAVE_ARCHITECTURES=$(IFS=, && echo "$*")" >/dev/null
  cmake --build --preset sanitize --parallel "$jobs" --target crosswave fuzz-readers
}

# One program on one chip, silent unless it fails.
run_suite() {
  local chip=$1 program=$2 tests=$3 log=build/sanitize/logs/$1.$2.${3//[^a-z]/}.log start=$SECONDS
  if CROSSWAVE_EMU_ARCH=$chip LD_PRELOAD=$preload timeout 3600 "$programs/$program" "$tests" >"$log" 2>&1 &&
    grep -q 'All tests passed' "$log"; then
    echo "clean: $program $tests on $chip, $((SECONDS - start)) s"
  else
    printf 'FAILED: %s %s on %s; %s ends:\n%s\n' "$program" "$tests" "$chip" "$log" "$(tail -n 80 "$log")"
    return 1
  fi
}

# Lines of a chip, a program and its tests.
list_suites() {
  local chip folder tests
  for chip; do
    printf "$chip test-hardening %s\n" "${hardening_tests[@]}"
    tests=$family_tests
    if [[ $chip =~ ^(gfx908|gfx1030)$ ]]; then tests='[small]'; fi # as under ctest: these have no matrix atom
    for folder in tests/ops/*/ tests/dispatch/; do echo "$chip test-$(basename "$folder") $tests"; done
  done
}

on_emulator() {
  build_for_emulator "$@"
  local compiler
  compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' build/sanitize/CMakeCache.txt)
  preload=$("$compiler" -print-file-name=libasan.so)
  [[ -f $preload ]] || stop "$compiler has no libasan.so: this script needs GCC"
  export preload="$preload $root/build/sanitize/lib/libcrosswave.so" programs=${CROSSWAVE_TEST_PROGRAMS:-build/emu/bin}
  export CROSSWAVE_EMU_ORDER=reverse CROSSWAVE_EMU_THREADS=${CROSSWAVE_EMU_THREADS:-1}
  # On an abort, Catch2 says which problem was running.
  export ASAN_OPTIONS=abort_on_error=1:${ASAN_OPTIONS:-} UBSAN_OPTIONS=abort_on_error=1:print_stacktrace=1
  export -f run_suite

  mkdir -p build/sanitize/logs
  CROSSWAVE_TEST_ROUNDS=$fuzz_rounds build/sanitize/bin/fuzz-readers
  list_suites "$@" | xargs -L 1 -P "$jobs" bash -c 'run_suite "$@"' _ || { say "a suite failed"; exit 1; }
  say "ASan and UBSan found nothing on $*"
}

mode=${1:-}
shift || true
case $mode in
  all)
    (($#)) || set -- gfx90a gfx942 gfx950 gfx1100 gfx1201 sm_80 sm_89 sm_90a gfx908 gfx1030
    fuzz_rounds=300000 family_tests='~[data]~[large]' hardening_tests=('[random]' '[wild]' '[arguments]' '[streams]')
    on_emulator "$@" ;;
  small)
    export CROSSWAVE_TEST_ROUNDS=${CROSSWAVE_TEST_ROUNDS:-2}
    fuzz_rounds=10000 family_tests='[small]' hardening_tests=('[random]' '[wild]' '[huge]')
    on_emulator "${@:-gfx942}" ;;
  gpu) on_gpu "$@" ;;
  *) stop "usage: scripts/sanitize.sh all [CHIP...] | small [CHIP...] | gpu [TOOL]" ;;
esac
