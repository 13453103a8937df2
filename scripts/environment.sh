# Sourced by the other scripts: where things are, and which GPU this machine has.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/build/tools
unpacked=$tools/packages

say() { echo "crosswave: $*" >&2; }
stop() { say "$@"; exit 2; }
has() { command -v "$1" >/dev/null; }

# pip's ROCm says where it is, but not under the PYTHONPATH with which pip isolates a build.
rocm_root() {
  if [[ -n ${ROCM_PATH:-} ]]; then
    echo "$ROCM_PATH"
  elif has rocm-sdk && [[ ! -d /opt/rocm ]]; then
    env -u PYTHONPATH -u PYTHONNOUSERSITE rocm-sdk path --root
  else
    echo /opt/rocm
  fi
}
has_rocm() { [[ -x $(rocm_root)/llvm/bin/clang++ || -x $(rocm_root)/lib/llvm/bin/clang++ ]]; }
# The version that builds for AMD where there is no ROCm.
debian_clang() { echo "${CROSSWAVE_CLANG:-22}"; }

export PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin:$unpacked/usr/bin

# Once scripts/setup.sh has run.
use_unpacked_packages() {
  [[ -d $unpacked ]] || return 0
  export CMAKE_PREFIX_PATH=$unpacked/usr${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$unpacked/usr/lib/$(uname -m)-linux-gnu
}

# The architectures of this machine's cards, a line each.
local_architectures() {
  case $1 in
    cuda) nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
      awk -F. '$1 ~ /^[0-9]+$/ && $1 >= 8 {print "sm_" $1 $2}' ;;
    rocm) cat /sys/class/kfd/kfd/topology/nodes/*/properties 2>/dev/null |
      awk '$1 == "gfx_target_version" && $2 >= 90000 {printf "gfx%d%x%x\n", $2 / 10000, $2 / 100 % 100, $2 % 100}' ;;
  esac | sort -u || true
}

# The back end that was asked for, else that of the GPU, else the emulator.
choose_backend() {
  local backend=${1:-${CROSSWAVE_BACKEND:-}}
  if [[ -n $backend ]]; then
    [[ $backend =~ ^(cuda|rocm|emu)$ ]] || stop "the back end is '$backend': it must be cuda, rocm or emu"
  elif [[ -n $(local_architectures cuda) ]]; then
    backend=cuda
  elif [[ -n $(local_architectures rocm) ]]; then
    backend=rocm
  else
    say "found no GPU; using the emulator"
    backend=emu
  fi
  echo "$backend"
}

# The back end whose compiler is installed, and suits any architectures that are given; else the emulator.
toolkit_backend() {
  if has nvcc && [[ $* != *gfx* ]]; then
    echo cuda
  elif has_rocm && [[ $* != *sm_* ]]; then
    echo rocm
  else
    echo emu
  fi
}

# Runs a command, and says how long it took.
step() {
  local start=$SECONDS
  echo "== $*"
  "$@"
  echo "== $* took $((SECONDS - start)) s"
}

# What can be checked of a built cuda or rocm back end with no GPU.
check_gpu_build() {
  local library=$root/build/$1/lib/libcrosswave.so
  "$root/scripts/isa-report.py" --check "$library" >"$root/build/$1/isa-report.txt"
  "$root/scripts/check-abi.py" "$library"
  "$root/scripts/check-install.sh" "$1"
  ctest --preset "$1" --label-regex host
}
