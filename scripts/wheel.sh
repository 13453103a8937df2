#!/usr/bin/env bash
# Builds a wheel that installs with no compiler, for every default target, into build/wheels/<back end>.
# CROSSWAVE_ARCHITECTURES and CROSSWAVE_FAMILIES narrow it, and PYTHON names the interpreter.
# usage: scripts/wheel.sh cuda|rocm [pip's options...]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

[[ ${1:-} =~ ^(cuda|rocm)$ ]] || stop "usage: scripts/wheel.sh cuda|rocm [pip's options...]"
"$root/scripts/setup.sh" "$1"
use_unpacked_packages

folder=$root/build/wheels/$1
CROSSWAVE_BACKEND=$1 CROSSWAVE_ARCHITECTURES=${CROSSWAVE_ARCHITECTURES:-all} "${PYTHON:-python3}" -m pip wheel --no-deps \
  --wheel-dir "$folder" --config-settings "build-dir=$folder/{wheel_tag}" "${@:2}" "$root"
say "built $(ls -t "$folder"/*.whl | head -1)"
