# shellcheck shell=bash
# Checks the PyTorch backend with no GPU. Sourced by ./dev, after lint.sh.

oldest_torch=2.11.0

# list_torch_releases [VERSION...]: sets `releases` to those named, or else to all that the package
# index has since the oldest that weir supports, in order.
list_torch_releases() {
  releases=("$@")
  (($#)) || mapfile -t releases < <(
    run_python -m pip index versions --python-version 3.12 --only-binary :all: torch 2>/dev/null |
      sed -n 's/^Available versions: //p' | tr -s ', ' '\n' | sort -V | sed -n "/^$oldest_torch\$/,\$p"
  )
  ((${#releases[@]})) || die "could not list PyTorch's releases. Check the network."
}

# fetch_torch_parts NAME REQUIREMENT [FILE...]: unpacks the headers that the backend needs, and the named
# files, into .deps/NAME. It leaves out PyTorch's dependencies.
fetch_torch_parts() {
  local folder=${deps:?}/$1
  [[ -f $folder/torch/version.py ]] && return
  say "fetching parts of $2, from a wheel of about 500 MB"
  quietly run_python -m pip download --no-deps --no-cache-dir --python-version 3.12 --only-binary :all: \
    --dest "$folder" "$2" || die "could not fetch $2. Check the network."
  run_python - "$folder"/*.whl "$folder" "${@:3}" <<'PYTHON'
import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
wanted = ("torch/include/c10/", "torch/include/torch/headeronly/", "torch/include/ATen/core/")
headers = [name for name in wheel.namelist() if name.startswith(wanted)]
wheel.extractall(sys.argv[2], [*headers, *sys.argv[3:], "torch/version.py"])
PYTHON
  rm "$folder"/*.whl
}

run_torch() {
  fetch_missing
  fetch_python_tools
  pip_unpack torch-oldest --no-compile --no-cache-dir "torch==$oldest_torch" ||
    die "could not fetch PyTorch and its CUDA libraries, about 3 GB. Check the network."
  fetch_torch_parts torch/newest torch
  configure build -DWEIR_BUILD_TESTS=ON
  build build --target weir_python weir_sim weir_sim_runtime
  local cuda tool
  cuda=$(sed -n 's/^WEIR_CUDA_INCLUDE_DIR:[A-Z]*=//p' build/CMakeCache.txt)
  grep -h __version__\ = "$deps"/torch/*/torch/version.py
  CUDA_HOME=$cuda/.. WEIR_TORCH_HEADERS=$deps/torch WEIR_CACHE=$PWD/build/torch \
    PYTHONPATH=$PWD/build/python:$deps/python-tools:$deps/torch-oldest \
    LD_LIBRARY_PATH=$PWD/build/tests/sim LD_PRELOAD=$PWD/build/tests/sim/sim_runtime.so \
    run_python -m pytest -q tests/python/pytorch tests/python/test_frameworks.py

  # These are in no target of the build, so ./dev lint cannot give them to clang-tidy.
  tool=$(llvm_tool clang-tidy)
  printf '#include "%s"  // NOLINT(bugprone-suspicious-include)\n' \
    "$PWD"/python/weir/torch/backend/*.cpp >build/torch_backend.cpp
  printf '%s\n' build/torch_backend.cpp bench/allocators/pytorch.cpp |
    xargs -P "${jobs:?}" -I FILE "$tool" --quiet FILE -- -std=c++20 -Iinclude -I. -Ibench \
      -isystem "$deps/torch-oldest/torch/include" -isystem "$cuda"
}
