#!/usr/bin/env bash
# Builds the wheel as pip does for a user, installs it into a clean environment outside the
# checkout, and tests it there. Arguments go to pip wheel.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH LD_LIBRARY_PATH
export PIP_DISABLE_PIP_VERSION_CHECK=1

python3 -m venv env
env/bin/pip wheel --quiet --wheel-dir . "$@" "$root"
env/bin/pip install --quiet --no-compile weir-*.whl pytest numpy

package=$(echo env/lib/python*/site-packages/weir)
needed=$(ldd "$package"/_core*.so "$package/bin/weir")
if grep -E '^\s+lib(weir|absl|lzma)' <<<"$needed" | grep -vF "=> $(pwd -P)/env/"; then
  echo "the wheel does not carry these libraries" >&2
  exit 1
fi
# It fails if one of the package's files was left out.
git -C "$root/python/weir" ls-files | (cd "$package" && xargs -d '\n' ls >/dev/null)

cp -r "$root/tests/python" tests
env/bin/weir --version
env/bin/pytest -q -ra tests
