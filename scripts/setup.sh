#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, and says what it installs.
# usage: scripts/setup.sh emu|cuda|rocm|isa|lint|oracles|old-transformers|old-cuda...
#
# Root installs with apt. Anyone else gets the packages unpacked under build/tools, or, where that cannot work, the
# one command to run. What apt does not have always goes under build/tools.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

installed=() # needed in the system's own folders
portable=()  # work from anywhere

has_header() { [[ -e /usr/include/$1 || -e /usr/local/include/$1 || -e $unpacked/usr/include/$1 ]]; }

plan_build() {
  has g++ || installed+=(g++)
  has python3 || installed+=(python3)
  python3 -c 'import pip' 2>/dev/null || installed+=(python3-pip)
  has cmake || portable+=(cmake)
  has ninja || portable+=(ninja-build)
  has ccache || portable+=(ccache)
  has pkg-config || portable+=(pkg-config)
  has_header CLI/CLI.hpp || portable+=(libcli11-dev)
  has_header nlohmann/json.hpp || portable+=(nlohmann-json3-dev)
  has_header zlib.h || portable+=(zlib1g-dev)
  has_header catch2 || portable+=(catch2)
}

plan() {
  case $1 in
    emu)
      plan_build
      compgen -G "/usr/lib/*/libboost_context.a" >/dev/null ||
        compgen -G "$unpacked/usr/lib/*/libboost_context.a" >/dev/null || portable+=(libboost-context-dev) ;;
    cuda)
      has nvcc || stop "the cuda back end needs the CUDA toolkit, 12.3 or later, with nvcc on PATH or in /usr/local/cuda"
      plan_build ;;
    rocm)
      plan_build
      if ! has_rocm; then
        local version=$(debian_clang)
        has "clang++-$version" || installed+=("clang-$version")
        has "ld.lld-$version" || installed+=("lld-$version")
        has "clang-offload-bundler-$version" || installed+=("clang-tools-$version")
        has "llvm-objdump-$version" || installed+=("llvm-$version")
        has_header hip/hip_runtime.h || installed+=(libamdhip64-dev)
        has_header rocprim || installed+=(librocprim-dev)
        has_header hipsparse || installed+=(libhipsparse-dev)
      fi ;;
    isa)
      has_rocm || has llvm-objdump-22 || installed+=(llvm-22)
      has_rocm || has clang-offload-bundler-22 || installed+=(clang-tools-22) ;;
    lint)
      has clang-format-19 || installed+=(clang-format-19)
      has clang-tidy-22 || installed+=(clang-tidy-22)
      has clang++-22 || installed+=(clang-22)
      python3 -c 'import ensurepip' 2>/dev/null || installed+=(python3-venv) ;;
    oracles | old-transformers | old-cuda) ;;
    *) stop "unknown part '$1': it must be emu, cuda, rocm, isa, lint, oracles, old-transformers or old-cuda" ;;
  esac
}

unpack() {
  local closure folder=$tools/downloads
  closure=$(apt-get --simulate --no-install-recommends install "$@" 2>/dev/null | awk '$1 == "Inst" {print $2}')
  [[ -n $closure ]] || return 1
  say "unpacking $* under build/tools"
  mkdir -p "$folder" "$unpacked"
  (cd "$folder" && xargs apt-get -qq download <<<"$closure") || return 1
  for package in "$folder"/*.deb; do dpkg -x "$package" "$unpacked"; done
  rm -r "$folder"
}

install_packages() {
  local all
  read -ra all <<<"$(printf '%s\n' "${installed[@]}" "${portable[@]}" | sort -u | xargs)" # <(...) needs /proc
  ((${#all[@]})) || return 0
  has apt-get || stop "install these packages, by their names on your system: ${all[*]}"
  if ((EUID == 0)); then
    say "installing ${all[*]}"
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${all[@]}" >/dev/null
  elif ((${#installed[@]})) || ! unpack "${all[@]}"; then
    stop "run this, then try again:"$'\n'"  sudo apt-get update && sudo apt-get install ${all[*]}"
  fi
}

from_conda_forge() {
  local prefix=$tools/$1
  shift
  has micromamba || stop "this needs micromamba on PATH, to fetch $* from conda-forge"
  say "installing $* under build/tools"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >/dev/null
}

# Arguments are pip's options, and packages as NAME==VERSION.
add_oracles() {
  local wanted missing=
  for wanted; do
    local folder=${wanted//-/_}
    [[ $wanted == -* || -d $tools/oracles/lib/python3.12/site-packages/${folder/==/-}.dist-info ]] || missing+=" $wanted"
  done
  [[ -n $missing ]] || return 0
  say "installing$missing under build/tools"
  "$tools/oracles/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore "$@"
}

# An older Transformers in a folder of its own. Further arguments are the packages that it needs other releases of.
add_old_transformers() {
  local version=$1 folder=$tools/transformers-$1
  shift
  [[ ! -d $folder ]] || return 0
  say "installing transformers==$version under build/tools"
  "$tools/oracles/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    --no-deps --no-compile --target "$folder" "transformers==$version" "$@"
  # The newest release brings this package, with which release 4 would fetch kernels from the Hub.
  echo 'import sys; sys.modules["kernels"] = None' >"$folder/sitecustomize.py"
}

install_tools() {
  case $1 in
    emu | cuda | rocm) # for the tests
      if [[ ! -d $tools/site/pytest ]]; then
        say "installing pycparser and pytest under build/tools"
        PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 \
          python3 -m pip install --quiet --target "$tools/site" 'pycparser==3.*' 'pytest==9.*'
      fi ;;&
    rocm) # Debian's device libraries are older than gfx942, and its CMake does not find its HIP
      has_rocm || [[ -x $tools/rocm/bin/cmake ]] || from_conda_forge rocm rocm-device-libs=6.4.3 cmake=3.31 ;;
    isa)
      ! has nvcc || has cuobjdump || [[ -x $tools/cuda/bin/cuobjdump ]] ||
        from_conda_forge cuda cuda-cuobjdump=13.0 cuda-nvdisasm=13.0 ;;
    lint)
      if [[ ! -x $tools/python/bin/mypy ]]; then
        say "installing ruff and mypy under build/tools"
        python3 -m venv "$tools/python"
        "$tools/python/bin/pip" install --quiet --disable-pip-version-check 'ruff==0.14.*' 'mypy==1.18.*'
      fi ;;
    oracles) # Other people's code that tests compare with. PyPI's torch would bring gigabytes of NVIDIA's libraries.
      [[ -x $tools/oracles/bin/python ]] || from_conda_forge oracles python=3.12 pip numpy=2 'pytorch=2.10.0=cpu_generic*'
      add_oracles --no-deps fbgemm-gpu-cpu==1.5.0 apache-tvm-ffi==0.1.16
      add_oracles --no-deps peft==0.22.0 accelerate==1.15.0
      add_oracles pytest==9.2.0 pycparser==3.12 scipy==1.18.1 transformers==5.27.1 jax==0.11.2 jaxlib==0.11.2 nanobind==3.1.0 \
        scikit-build-core==1.2.1 cmake==3.31.6 mypy==1.18.2 compressed-tensors==0.21.0 nvidia-modelopt==0.49.0 ;;
    old-cuda)
      [[ -x $tools/cuda-12.4/bin/nvcc ]] || from_conda_forge cuda-12.4 cuda-{nvcc-tools,nvcc-impl,cudart-dev,cudart-static,cccl,nvtx-dev,version}=12.4 ;;
    old-transformers)
      install_tools oracles
      add_oracles einops==0.8.2 httpx==0.29.0 requests==2.34.2 # for the releases below
      add_old_transformers 5.17.0 huggingface-hub==1.33.0
      add_old_transformers 4.57.6 huggingface-hub==0.36.2 tokenizers==0.22.2
      add_old_transformers 4.46.3 huggingface-hub==0.36.2 tokenizers==0.20.3 ;;
  esac
}

(($#)) || stop "usage: scripts/setup.sh emu|cuda|rocm|isa|lint|oracles|old-transformers|old-cuda..."
for part; do plan "$part"; done
install_packages
for part; do install_tools "$part"; done
