# shellcheck shell=bash
# Builds the manylinux wheel, with a backend for each PyTorch release. Sourced by ./dev, after torch.sh.

wheel_platform=manylinux_2_28_x86_64
# These are linked in, so the wheel carries their licences.
wheel_libraries=(libabseil-static=20220623.0 cli11=2.3.2 nlohmann_json=3.11.3 liblzma-static=5.8)
wheel_toolchain=(gxx_linux-64=12.4 sysroot_linux-64=2.28 python=3.12 pip ninja patchelf
  "${wheel_libraries[@]}" liblzma-devel=5.8)
# Its newest symbols are GLIBCXX_3.4.24 and CXXABI_1.3.11, the last that the platform allows.
wheel_runtime=(libstdcxx-ng=7.5.0)
wheel_tools=("scikit-build-core>=1.0,<2" "${python_wheels[0]:?}" auditwheel==6.8.2 abi3audit==0.0.26 wheel)

# use_manylinux_compiler FOLDER: sets CXX and LDFLAGS, with the files that they need in FOLDER.
use_manylinux_compiler() {
  export CXX=$toolchain/bin/x86_64-conda-linux-gnu-g++
  mkdir -p "$1"
  # -lstdc++ is the old shared library, and then the static one for the few functions that came later,
  # as in manylinux's own compiler. A wholly static copy would give each library its own record of the
  # exceptions in flight, and those cross between libweir, the backend and PyTorch.
  echo "INPUT(\"${deps:?}/wheel/runtime/lib/libstdc++.so.6\" \"$("$CXX" -print-file-name=libstdc++.a)\")" \
    >"$1/libstdc++.so"
  # The compiler would give every program a run path to its own folder.
  sed 's/-rpath [^ }]*//' "$("$CXX" -print-file-name=specs)" >"$1/specs"
  export LDFLAGS="-L$1 -specs=$1/specs -pthread -Wl,--exclude-libs,ALL"
  unset CXXFLAGS CPATH LIBRARY_PATH
}

# add_licences FOLDER
add_licences() {
  local name source
  for name in "${wheel_libraries[@]%%=*}"; do
    source=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "$toolchain/conda-meta/$name"-[0-9]*.json)
    cp -r "$source/info/licenses" "$1/${name%-static}" ||
      die "conda's cache no longer has $name. Remove .deps/wheel/toolchain to fetch it again."
  done
  cp -r "$toolchain"/lib/python3.12/site-packages/nanobind-*.dist-info/licenses "$1/nanobind"
}

# check_linking PACKAGE: what auditwheel does not look at.
check_linking() {
  local file needs
  while read -r file; do
    if patchelf --print-rpath "$file" | tr : '\n' | grep '^/'; then die "$file has an absolute run path"; fi
    needs=$(nm --dynamic --undefined-only "$file")
    [[ $needs != *_Unwind_Resume* || $needs == *__gxx_personality_v0@CXXABI* ]] ||
      die "$file has its own copy of the C++ runtime's exception handling"
  done < <(find "$1" -type f \( -name '*.so' -o -name '*.so.*' -o -path '*/bin/*' \))
}

run_wheel() {
  [[ $(uname -m) == x86_64 ]] || die "./dev wheel needs an x86-64 machine. Elsewhere, use pip wheel."
  local toolchain=$deps/wheel/toolchain work=$PWD/build-manylinux releases release folders=()
  conda_install wheel/toolchain "${wheel_toolchain[@]}"
  conda_install wheel/runtime "${wheel_runtime[@]}"
  quietly "$toolchain/bin/python" -m pip install "${wheel_tools[@]}" || die "could not fetch ${wheel_tools[*]}."
  pip_unpack wheel/cuda --no-deps "${cuda_wheels[@]:?}" || die "could not fetch CUDA's headers."
  list_torch_releases "$@"
  for release in "${releases[@]}"; do
    fetch_torch_parts "wheel/torch/$release" "torch==$release" torch/lib/lib{c10,c10_cuda,torch_cpu}.so
    folders+=("$deps/wheel/torch/$release/torch")
  done

  use_manylinux_compiler "$work/linking"
  export PATH=$toolchain/bin:$PATH CUDA_HOME=$deps/wheel/cuda/nvidia/cu13 PYTHONDONTWRITEBYTECODE=1
  unset PYTHONPATH
  rm -rf "$work"/{plain,unpacked,packed}
  mkdir "$work/packed"
  say "building the package"
  CMAKE_BUILD_PARALLEL_LEVEL=${jobs:?} python -m pip wheel --quiet --no-deps --no-build-isolation \
    --wheel-dir "$work/plain" "-Cbuild-dir=$work/cmake" "-Ccmake.define.WEIR_DEPS_DIR=$deps/wheel" \
    "-Ccmake.define.CMAKE_PREFIX_PATH=$toolchain" "-Ccmake.define.LIBLZMA_LIBRARY=$toolchain/lib/liblzma.a" \
    "-Ccmake.define.CMAKE_CXX_FLAGS=-ffile-prefix-map=$PWD/=" .
  python -m wheel unpack --dest "$work/unpacked" "$work"/plain/*.whl >/dev/null
  local root=("$work"/unpacked/*)
  PYTHONPATH=${root[0]} python scripts/prebuild_backends.py "${folders[@]}"
  add_licences "${root[0]}"/weir-*.dist-info/licenses
  check_linking "${root[0]}/weir"
  python -m wheel pack --dest-dir "$work/packed" "${root[0]}" >/dev/null

  # This fails if any symbol is newer than the platform allows.
  rm -f dist/weir-*.whl
  quietly auditwheel repair --plat "$wheel_platform" --only-plat --wheel-dir dist \
    --exclude libc10.so --exclude libc10_cuda.so --exclude libtorch_cpu.so "$work"/packed/*.whl
  quietly abi3audit --strict --assume-minimum-abi3 3.12 "${root[0]}/weir/_core.abi3.so"
  ls dist/weir-*.whl
}
