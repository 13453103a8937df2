#!/usr/bin/env bash
# Builds, then runs and verifies each operation on the GPU, or on the emulator if there is none.
# usage: scripts/demo.sh [cuda|rocm|emu]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

backend=$(choose_backend "${1:-}")
if [[ $backend == emu ]]; then
  chips=${CROSSWAVE_EMU_ARCH:-gfx942}
else
  chips=$(local_architectures "$backend" | paste -sd,)
fi
# Only the bench tool, and only for the chips that will run it.
CROSSWAVE_BUILD_FOLDER=$root/build/demo-$backend "$root/scripts/build.sh" "$backend" -DCROSSWAVE_BUILD_TESTS=OFF \
  "-DCROSSWAVE_ARCHITECTURES=$chips"
bench=$root/build/demo-$backend/bin/crosswave-bench

"$bench" info
status=0
while read -ra problem; do
  printf '\n$ crosswave-bench run %s --verify\n' "${problem[*]}"
  "$bench" run "${problem[@]}" --verify || status=1
done <<<"$(cat "$root"/perf/demos/*.txt)"
exit $status
