# shellcheck shell=bash
# The long checks that CI leaves out. Sourced by ./dev, last.

# `torch` tests the file that `wheel` leaves in dist/.
release_parts=(compatibility wheel torch source aarch64 docs workflow fuzz mutate)

run_release_part() {
  case $1 in
    compatibility) check_compatibility ;;
    wheel)
      ./dev wheel
      check_wheel
      ;;
    torch) check_torch_releases ;;
    source) check_source_install ;;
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
