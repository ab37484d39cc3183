# shellcheck shell=bash
# Runs this tree against a build of the first release, from git's history. Sourced by ./dev.

first_release=51aef9c
# Its sources are in source/, and its build in build/.
release=$PWD/build/release-$first_release

build_first_release() {
  git cat-file -e "$first_release^{commit}" 2>/dev/null ||
    die "git's history here lacks $first_release, the first release. Run git fetch --unshallow."
  if [[ ! -d $release/source ]]; then
    mkdir -p "$release/unpacking"
    git archive "$first_release" | tar -x -C "$release/unpacking"
    mv "$release/unpacking" "$release/source"
  fi
  # This build type has no options, and so compiles quickest.
  WEIR_WERROR=OFF configure "$release/build" -S "$release/source" -DCMAKE_BUILD_TYPE=None \
    "-DWEIR_DEPS_DIR=${deps:?}" -DWEIR_BUILD_{TESTS,BENCH,PYTHON}=OFF
  build "$release/build" --target weir weir_command
}

# compile_against_both NAME: makes tests/release/NAME.cpp into $release/NAME-old and NAME-new.
compile_against_both() {
  local compile=("${CXX:-c++}" -std=c++20 "tests/release/$1.cpp" "-Wl,--allow-shlib-undefined")
  "${compile[@]}" -o "$release/$1-old" "-I$release/source/src" \
    "$release/build/lib/libweir.so" "-Wl,-rpath,$release/build/lib"
  "${compile[@]}" -o "$release/$1-new" -Iinclude -I. build/lib/libweir.so "-Wl,-rpath,$PWD/build/lib"
}

check_sharing() {
  compile_against_both sharing
  local driver pair status
  for driver in simulated real; do
    local path=${LD_LIBRARY_PATH:-}
    if [[ $driver == simulated ]]; then path=$PWD/build/tests/sim${path:+:$path}; fi
    for pair in "old new" "new old"; do
      status=0
      LD_LIBRARY_PATH=$path timeout 120 "$release/sharing-${pair% *}" "$release/sharing-${pair#* }" || status=$?
      case $status in
        0) echo "passed: sharing from the ${pair% *} to the ${pair#* } library, $driver driver" ;;
        77) echo "skipped: sharing from the ${pair% *} to the ${pair#* } library needs a GPU" ;;
        *) die "sharing from the ${pair% *} to the ${pair#* } library failed on the $driver driver" ;;
      esac
    done
  done
}

check_compatibility() {
  fetch_missing GTest
  fetch_rmm
  fetch_rmm_next
  fetch_python_tools
  configure build -DWEIR_BUILD_TESTS=ON
  build build --target weir weir_python weir_sim weir_sim_runtime
  build_first_release
  check_sharing
  local python path=$PWD/build/python
  python=$(sed -n 's/^_Python_EXECUTABLE:[A-Z]*=//p' build/CMakeCache.txt)
  "$python" -c 'import numpy, pytest' 2>/dev/null || path+=:$deps/python-tools
  WEIR_FIRST_RELEASE=$release PYTHONPATH=$path "$python" -m pytest -q tests/release/test_first_release.py
}
