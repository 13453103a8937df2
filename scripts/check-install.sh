#!/usr/bin/env bash
# Installs a built back end to a scratch folder, and builds programs outside the repository against it, once through
# the CMake package and once through pkg-config. They run if the back end has a device.
# usage: scripts/check-install.sh cuda|rocm|emu
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_unpacked_packages

backend=$(choose_backend "${1:-}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cmake --install "$root/build/$backend" --prefix "$scratch/prefix" >/dev/null
cp "$root/tests/consumer/CMakeLists.txt" "$root"/docs/examples/gemm/* "$scratch"
cd "$scratch"

library=$(find prefix -name libcrosswave.so)
readelf -d "$library" | grep -q 'SONAME.*libcrosswave\.so\.[0-9]' || stop "the library has no versioned SONAME"
foreign=$(nm -D --defined-only "$library" | awk '$3 !~ /^(cw_|CROSSWAVE_)/ {print $3}')
[[ -z $foreign ]] || stop "the library exports more than cw_*: $foreign"

cmake -G Ninja -S . -B consumer -DCMAKE_PREFIX_PATH="$scratch/prefix" >/dev/null
cmake --build consumer >/dev/null
export PKG_CONFIG_PATH=$scratch/$(dirname "$library")/pkgconfig
read -ra flags <<<"$(pkg-config --cflags --libs crosswave)"
cc -std=c99 -pedantic -Wall -Werror bf16_product.c "${flags[@]}" -Wl,-rpath,"$scratch/$(dirname "$library")" -o by_pkg_config

for program in consumer/linear_layer consumer/bf16_product ./by_pkg_config; do
  status=0
  "$program" || status=$?
  ((status == 0)) || [[ $status == 77 && $backend != emu ]] || stop "$program failed against the installed $backend library"
done
say "the installed $backend package works"
