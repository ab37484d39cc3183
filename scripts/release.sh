# shellcheck shell=bash
# The long checks that CI leaves out. Sourced by ./dev, last.

# `torch` tests the file that `wheel` leaves in dist/.
release_parts=(compatibility wheel torch source oldest-tools aarch64 docs workflow fuzz mutate)

# The versions that the README promises.
check_oldest_tools() {
  have g++-11 || die "./dev release oldest-tools needs GCC 11 (Debian: g++-11)."
  pip_unpack cmake-oldest "cmake==3.22.*" || die "could not fetch CMake 3.22. Check the network."
  export PATH=${deps:?}/cmake-oldest/cmake/data/bin:$PATH CC=gcc-11 CXX=g++-11
  build_folder=build-oldest run_test
}

run_release_part() {
  case $1 in
    compatibility) check_compatibility ;;
    wheel)
      ./dev wheel
      check_wheel
      ;;
    torch) check_torch_releases ;;
    source) check_source_install ;;
    oldest-tools) check_oldest_tools ;;
    aarch64) check_aarch64 ;;
    workflow)
      conda_install actionlint actionlint=1.7.12
      "${deps:?}/actionlint/bin/actionlint"
      ;;
    docs | fuzz | mutate) "run_$1" ;;
  esac
}

run_release() {
  local part failed=()
  for part; do
    [[ " ${release_parts[*]} " == *" $part "* ]] || die "./dev release has no part '$part'. It has: ${release_parts[*]}"
  done
  if (($# == 1)); then
    run_release_part "$1"
    return
  fi
  (($#)) || set -- "${release_parts[@]}"
  for part; do
    say "release: $part"
    # A process of its own, since `set -e` is off inside a condition.
    ./dev release "$part" || failed+=("$part")
  done
  ((${#failed[@]} == 0)) || die "release failed: ${failed[*]}. ./dev release PART runs one again."
  say "release passed: $*"
}
