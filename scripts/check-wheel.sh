#!/usr/bin/env bash
# Builds a wheel of the commit that is checked out, from its git URL, installs it in a scratch folder outside the
# repository, and uses it there. It holds one family, and takes its build tools from the tests' Python. It is built as
# for an image: for any toolkit that is here, with no GPU in sight, so that it must also run on the emulator.
# usage: scripts/check-wheel.sh
set -euo pipefail
source "$(dirname "$0")/environment.sh"
"$root/scripts/setup.sh" emu oracles
use_unpacked_packages

python=$tools/oracles/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

toolkit=$(toolkit_backend)
if [[ $(choose_backend) != emu ]]; then toolkit=emu && export CROSSWAVE_BACKEND=emu; fi
CROSSWAVE_FAMILIES=norm CROSSWAVE_ARCHITECTURES=$([[ $toolkit == cuda ]] && echo sm_80 || echo gfx942) \
  "$python" -m pip wheel --no-build-isolation --no-deps --no-cache-dir "git+file://$root@$(git -C "$root" rev-parse HEAD)"
"$python" -m pip install --no-index --target site crosswave-*.whl

[[ -f site/crosswave/py.typed ]] || stop "the wheel is not marked as typed"
needed=$(readelf -d site/crosswave/*.so*)
[[ $needed != *libtorch* && $needed != *libc10* ]] || stop "the wheel links PyTorch"
CROSSWAVE_BACKEND=$toolkit PYTHONPATH=site "$python" -c "import crosswave; assert crosswave.backend() == '$toolkit'"
CROSSWAVE_EMU_ARCH=gfx942 PYTHONPATH=site "$python" - <<'PYTHON'
import importlib.metadata
import re
from pathlib import Path

import torch

import crosswave.torch

assert crosswave.backend() == "emu" and crosswave.version() == importlib.metadata.version("crosswave")
libraries = re.findall(r"/\S*/(?:libcrosswave\.so|emulator_for)\S*", Path("/proc/self/maps").read_text())
assert [Path(library).parent for library in set(libraries)] == [Path("site/crosswave").resolve()]
x = torch.randn(3, 32)
torch.testing.assert_close(crosswave.torch.layer_norm(x, [32]), torch.nn.functional.layer_norm(x, [32]))
try:
    crosswave.torch.gemm(x, x.T)
except crosswave.UnsupportedError as error:
    assert "this build leaves out gemm" in str(error)
else:
    raise AssertionError("CROSSWAVE_FAMILIES was ignored")
PYTHON
say "the wheel $(echo crosswave-*.whl) works"
