#!/usr/bin/env bash
# clang-format, ruff and mypy; then clang-tidy on the emulator's configuration, which holds every kernel.
# usage: scripts/lint.sh [--fix]   (--fix rewrites the layout and runs nothing else)
set -euo pipefail
source "$(dirname "$0")/environment.sh"
"$root/scripts/setup.sh" lint oracles
cd "$root"

sources() { find include src tests perf docs -regextype posix-extended -regex '.*\.(h|c|hpp|cpp|hip|cu)' -print0; }
python=$tools/python/bin

if [[ ${1:-} == --fix ]]; then
  sources | xargs -0 clang-format-19 -i
  "$python/ruff" check --quiet --fix-only
  "$python/ruff" format --quiet
  exit
fi

sources | xargs -0 clang-format-19 --dry-run --Werror
"$python/ruff" check --quiet
"$python/ruff" format --quiet --check
# An adapter has its peer's name, so two families may each have one of the same name.
"$python/mypy" $(find scripts perf -name '*.py' -not -regex 'perf/\(survey\|layers\|peers/triton\|peers/\(recurrent\|moe\|model\)\).*')
"$python/mypy" perf/peers/t*_timing.py perf/peers/recurrent/*.py
"$python/mypy" perf/survey.py perf/surveyed perf/layers perf/peers/{moe,model}
"$tools/oracles/bin/mypy" src/python # with the frameworks' types

scripts/results-table.py --check

[[ -f build/emu/compile_commands.json ]] || scripts/build.sh emu
mkdir -p build/tidy
# The standard headers are read once, which needs every source to have the same options. clang has no -fno-ipa-icf.
grep -rhoE '^#include <[a-z_]+>' src tests perf | sort -u >build/tidy/standard.hpp
clang++-22 -std=c++20 -O2 -DNDEBUG -fpch-instantiate-templates build/tidy/standard.hpp -o build/tidy/standard.pch
sed -E "s/ -fno-ipa-icf| -fPI[CE]| -O1//g; s| -std=c\+\+20|& -include-pch $root/build/tidy/standard.pch|" \
  build/emu/compile_commands.json >build/tidy/compile_commands.json
run-clang-tidy-22 -p build/tidy -quiet -j "$(nproc)" >build/clang-tidy.log 2>&1 ||
  { grep -A4 -E 'error:|warning:' build/clang-tidy.log; stop "clang-tidy failed; see build/clang-tidy.log"; }
say "the linters found nothing"
