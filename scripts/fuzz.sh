# shellcheck shell=bash
# Runs the targets of tests/fuzz under libFuzzer. Sourced by ./dev.

run_fuzz() {
  local seconds=${1:-600} names=("${@:2}") name pids=() failed=() index
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "./dev fuzz takes a number of seconds, then names of targets"
  have clang++ || die "./dev fuzz needs Clang and libFuzzer (Debian: clang libclang-rt-dev)."
  fetch_missing
  CXX=clang++ configure build-fuzz -DWEIR_FUZZ=ON -DWEIR_SANITIZE=address \
    -DWEIR_BUILD_TOOLS=OFF -DWEIR_BUILD_TESTS=OFF
  if ((${#names[@]})); then
    build build-fuzz --target "${names[@]/#/fuzz-}"
  else
    build build-fuzz --target fuzzers
    for name in build-fuzz/bin/fuzz-*; do names+=("${name##*/fuzz-}"); done
  fi
  local launcher=()
  allow_sanitizers
  for name in "${names[@]}"; do
    mkdir -p "build-fuzz/corpus/$name"
    LD_LIBRARY_PATH=$PWD/build-fuzz/tests/sim${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
      "${launcher[@]}" "build-fuzz/bin/fuzz-$name" "-max_total_time=$seconds" -timeout=30 \
      "-artifact_prefix=build-fuzz/$name-" "build-fuzz/corpus/$name" &>"build-fuzz/$name.log" &
    pids+=($!)
  done
  for index in "${!names[@]}"; do
    name=${names[index]}
    wait "${pids[index]}" || failed+=("build-fuzz/$name.log")
    say "$name: $(tail -n 1 "build-fuzz/$name.log")"
  done
  ((${#failed[@]} == 0)) || die "there are findings in: ${failed[*]}"
}
