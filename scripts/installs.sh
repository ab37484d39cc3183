# shellcheck shell=bash
# Installs the Python package as users do, outside the checkout, and tests it on the simulated driver.
# Sourced by ./dev, after wheel.sh.

# The oldest and the newest that the wheel is tested on, and the oldest that a source install supports.
wheel_pythons=(3.12 3.14)
oldest_python=3.10
# The bindings for CuPy are the part that leans most on Python's C interface.
wheel_frameworks=(cupy-cuda13x==14.3.0 numba-cuda==0.30.4 cuda-core==1.3.1)

# Sets `work` to a folder with the tests, the simulated driver, and in path/ every program but compilers.
make_work_folder() {
  fetch_missing GTest
  fetch_python_tools
  configure build -DWEIR_BUILD_TESTS=ON
  build build --target weir_sim weir_sim_runtime weir_sim_nvml
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cp -r tests/python "$work/tests"
  cp -r build/tests/sim "$work/sim"
  mkdir "$work/path"
  find /usr/bin/ /bin/ -mindepth 1 -maxdepth 1 ! -name '*cc*' ! -name '*++*' ! -name 'clang*' ! -name 'python*' \
    -exec ln -sf -t "$work/path" {} +
}

# make_environment PYTHON_VERSION PIP_ARG...: replaces $work/env.
make_environment() {
  conda_install "python-$1" "python=$1"
  "${deps:?}/python-$1/bin/python" -m venv --clear "$work/env"
  # shellcheck disable=SC2154 # fetch.sh has it: nanobind, and then what the tests need.
  (cd "$work" && env/bin/pip install --quiet --no-cache-dir --no-compile "${python_wheels[@]:1}" "${@:2}")
}

# as_user [NAME=VALUE...] COMMAND...: runs it in $work, with that environment and no compiler.
as_user() {
  (cd "$work" && env -i "HOME=$work" "PATH=$work/env/bin:$work/path" "LD_LIBRARY_PATH=$work/sim" "$@")
}

find_wheel() {
  wheel=$(find "$PWD/dist" -name "weir-*-${wheel_platform:?}.whl" 2>/dev/null || true)
  [[ -f $wheel ]] || die "dist/ must hold one wheel. Run ./dev wheel first."
}

# The package must also run on the oldest C and C++ libraries that its tag promises.
check_oldest_system() {
  local libc=$deps/wheel/toolchain/x86_64-conda-linux-gnu/sysroot/lib64 package=("$work"/env/lib/python3.??/site-packages/weir)
  local old=("$libc/ld-linux-x86-64.so.2" --library-path "$libc:$deps/wheel/runtime/lib:$deps/wheel/toolchain/lib")
  say "testing on glibc 2.28 and libstdc++ 6.0.24"
  as_user "${old[@]}" "${package[0]}/bin/weir" stress --resource host,log=log.csv --limit 64MiB --operations 20000
  as_user "${old[@]}" "${package[0]}/bin/weir" replay log.csv --resource host --report report.html
  # This Python's run path may lead to a newer libstdc++.
  as_user "LD_PRELOAD=$deps/wheel/runtime/lib/libstdc++.so.6" "${old[@]}" "$work/env/bin/python" \
    -m pytest -q -p no:cacheprovider tests/test_buffer.py
}

check_wheel() {
  local version wheel
  find_wheel
  make_work_folder
  for version in "${wheel_pythons[@]}"; do
    say "testing ${wheel##*/} on Python $version"
    make_environment "$version" "$wheel" "${wheel_frameworks[@]}"
    as_user pytest -q -p no:cacheprovider tests
  done
  check_oldest_system
}

# Each release takes about 6 GB with its CUDA libraries, so only one is installed at a time.
check_torch_releases() {
  local release releases wheel failed=()
  find_wheel
  make_work_folder
  # shellcheck disable=SC2086 # It is a list.
  list_torch_releases ${WEIR_TORCH_RELEASES:-}
  for release in "${releases[@]}"; do
    say "testing ${wheel##*/} with PyTorch $release"
    make_environment "${wheel_pythons[0]}" "$wheel" "torch==$release"
    [[ $(as_user python -m weir.torch) == "$work"/env/*/prebuilt/* ]] &&
      as_user "LD_PRELOAD=$work/sim/sim_runtime.so" pytest -q -p no:cacheprovider tests/pytorch tests/test_frameworks.py ||
      failed+=("$release")
  done
  ((${#failed[@]} == 0)) || die "the wheel fails with PyTorch ${failed[*]}"
}

# It sees only what is committed.
check_source_install() {
  make_work_folder
  CMAKE_BUILD_PARALLEL_LEVEL=${jobs:?} make_environment "$oldest_python" "git+file://$PWD@$(git rev-parse HEAD)"
  as_user pytest -q -p no:cacheprovider tests
}
