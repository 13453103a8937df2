#!/usr/bin/env bash
# Builds, then runs and verifies each operation on the GPU, or on the emulator if there is none.
# usage: scripts/demo.sh [cuda|rocm|emu]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

backend=$(choose_backend "${1:-}")
"$root/scripts/build.sh" "$backend"
bench=$root/build/$backend/bin/crosswave-bench

"$bench" info
status=0
while read -ra problem; do
  printf '\n$ crosswave-bench run %s --verify\n' "${problem[*]}"
  "$bench" run "${problem[@]}" --verify || status=1
done <<<"$(cat "$root"/perf/demos/*.txt)"
exit $status
