# shellcheck shell=bash
# The linters. Sourced by ./dev, after fetch.sh.

# Versions disagree about format and findings, so each is pinned. An older clang-tidy would take three
# times as long, as it also walks the system's headers.
declare -A llvm_versions=([clang-format]=14.0.6 [clang-tidy]=22.1.8)
python_linters=(ruff==0.17.8 mypy==2.5.0)

# Prints the path of a clang tool of the pinned version.
llvm_tool() {
  local version=${llvm_versions[$1]}
  command -v "$1-${version%%.*}" && return
  pip_unpack "$1" "$1==$version" || die "could not fetch $1. Install $1-${version%%.*}."
  echo "${deps:?}/$1/${1/-/_}/data/bin/$1"
}

# The files that match a pattern, committed or new.
sources() {
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    if [[ -f $file ]]; then echo "$file"; fi
  done
}

lint_format() {
  local tool mode=(--dry-run --Werror)
  tool=$(llvm_tool clang-format) || return 1
  if [[ -n $1 ]]; then mode=(-i); fi
  sources '*.cpp' '*.hpp' '*.c' '*.h' '*.cu' '*.cuh' | xargs -d '\n' "$tool" "${mode[@]}"
}

# tidy [ARG...]: runs clang-tidy with the commands of the plain build on each file that stdin names.
tidy() {
  local tool
  tool=$(llvm_tool clang-tidy) || return 1
  xargs -d '\n' -n 1 -P "${jobs:?}" "$tool" -p build --quiet "$@" 2>&1 |
    sed '/^[0-9]* warnings\? generated\.$/d'
}

# The lock annotations turn into nothing, with no message, if a flag or a macro goes missing.
lint_locks() {
  local wrong=tests/lint/wrong_locking.hpp file output expected found
  file=$(sed -n 's/^ *"command": ".*weir_objects\.dir.* -c \(.*\)",$/\1/p' build/compile_commands.json | sed -n 1p)
  expected=$(grep -n '// wrong$' "$wrong" | cut -d : -f 1)
  if ! output=$(tidy "--extra-arg=-include$PWD/$wrong" <<<"$file"); then
    found=$(sed -n "s|.*$wrong:\([0-9]*\):.* error: .*thread-safety.*|\1|p" <<<"$output")
    [[ -n $found && $found == "$expected" ]] && return
  fi
  echo "$output" >&2
  say "clang-tidy must reject the marked lines of $wrong, and no others"
  return 1
}

lint_tidy() {
  local tool
  tool=$(llvm_tool clang-tidy) || return 1
  # The library's sources are checked through the unity files that include them. A source that is in
  # no target, such as a benchmark of an absent peer, has no command line.
  local unity
  mapfile -t unity < <(sed -n 's/^ *"file": "\(.*unity_[0-9]*_cxx\.cxx\)".*/\1/p' build/compile_commands.json)
  # These are built elsewhere. ./dev torch checks those that need PyTorch's headers.
  local apart=(tests/fuzz/fuzzer.cpp tests/package/consumer.cpp tests/release/sharing.cpp)
  "$tool" --quiet "${apart[@]}" -- -std=c++20 -Iinclude -I. -Itests 2>/dev/null || return 1
  "$tool" --quiet tests/package/consumer.c tests/release/c_program.c -- -Iinclude 2>/dev/null || return 1
  { printf '%s\n' "${unity[@]}" && sources '*.cpp' ':!python/weir/torch' ':!bench/*torch*' ':!tests/package' ':!tests/release' "${apart[@]/#/:!}" '*.c'; } | while read -r file; do
    if [[ -z $file ]]; then
      continue
    elif grep -qF "$file\"" build/compile_commands.json; then
      echo "$file"
    elif ! grep -qF "/$file\"" "${unity[@]}" /dev/null; then
      say "clang-tidy skips $file, which this build leaves out"
    fi
  done | tidy
}

lint_python() {
  local all typed failed=0 folder=$deps/python-linters
  mapfile -t all < <(sources '*.py' '*.pyi')
  mapfile -t typed < <(sources '*.py' '*.pyi' ':!tests/' ':!*/tests/*')
  ((${#all[@]})) || return 0
  pip_unpack python-linters "${python_linters[@]}" ||
    die "could not fetch ruff and mypy. Install Python 3 with pip, and check the network."
  if [[ -n $1 ]]; then "$folder/bin/ruff" format --no-cache "${all[@]}"; fi
  "$folder/bin/ruff" format --no-cache --check "${all[@]}" || failed=1
  "$folder/bin/ruff" check --no-cache "${all[@]}" || failed=1
  if ((${#typed[@]})); then
    PYTHONPATH=$folder run_python -m mypy --strict --cache-dir build/mypy "${typed[@]}" || failed=1
  fi
  return "$failed"
}

lint_shell() {
  if have shellcheck; then
    sources dev .ci/run '*.sh' | xargs -d '\n' shellcheck
  else
    say "shellcheck is not installed; skipping the scripts"
  fi
}

run_lint() {
  [[ $# == 0 || $* == --fix ]] || die "./dev lint takes only --fix"
  git rev-parse --git-dir &>/dev/null || die "./dev lint needs git, and a clone to list the sources"
  fetch_missing GTest benchmark dlpack
  fetch_rmm
  fetch_python_tools
  configure build -DWEIR_BUILD_TESTS=ON -DWEIR_BUILD_BENCH=ON
  local linter failed=()
  for linter in format shell python locks tidy; do
    say "lint: $linter"
    "lint_$linter" "${1:-}" || failed+=("$linter")
  done
  ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}. ./dev lint --fix repairs the format."
}
