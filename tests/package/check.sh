#!/usr/bin/env bash
# Builds and runs a consumer outside the checkout: from an install of build/, from its Debian
# package, and from a git URL, which sees only what is committed.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$root/tests/package" "$work/source"
cd "$work"

fail() {
  echo "$*" >&2
  exit 1
}

# with_cmake FOLDER CMAKE_ARG...
with_cmake() {
  cmake -S source -B "$1" -G Ninja --log-level=WARNING "${@:2}"
  cmake --build "$1" --parallel "${WEIR_JOBS:-$(nproc)}"
  "$1/consumer"
}

# with_prefix PREFIX
with_prefix() {
  local flags library
  with_cmake "$1.build" "-DCMAKE_PREFIX_PATH=$1"
  library=$(dirname "$(find "$1" -name libweir.so)")
  read -ra flags < <(PKG_CONFIG_PATH=$library/pkgconfig pkg-config --cflags --libs weir)
  cc -std=c99 -Wall -Wpedantic -Werror source/consumer.c "${flags[@]}" "-Wl,-rpath,$library" -o "$1.c.out"
  "$1.c.out"
  "$1/bin/weir" --version
  LD_LIBRARY_PATH=$root/build/tests/sim "$1/bin/weir" run --preload cat /proc/self/maps |
    grep -F "$library/weir/libweir-preload.so" >/dev/null || fail "the command does not preload its shim"
  [[ $(readelf -d "$library/libweir.so") =~ soname:\ \[libweir\.so\.[0-9]+\] ]] ||
    fail "the soname has no version"
  if grep -rE '#include <(absl/|cuda\.h)' "$1/include"; then fail "a private header is installed"; fi
}

echo "== from the install"
cmake --install "$root/build" --prefix "$work/first" >/dev/null
mv first moved
with_prefix "$work/moved"

echo "== from the package"
cpack --config "$root/build/CPackConfig.cmake" -B package
depends=$(dpkg-deb --field package/weir_*.deb Depends)
echo "Depends: $depends"
dpkg-deb --extract package/weir_*.deb unpacked
[[ $depends == *libstdc++* ]] || fail "the package does not ask for the C++ runtime"
[[ $depends == *libabsl* || $(find unpacked -name 'libabsl*') ]] ||
  fail "the package neither asks for Abseil nor carries it"
with_prefix "$work/unpacked/usr"

echo "== from a git URL"
with_cmake fetched "-DWEIR_URL=file://$root" "-DWEIR_COMMIT=$(git -C "$root" rev-parse HEAD)" \
  "-DWEIR_DEPS_DIR=$root/.deps"
echo "== all three work"
