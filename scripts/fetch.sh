# shellcheck shell=bash
# Gets missing dependencies into .deps/, without root. Sourced by ./dev.

deps=$PWD/.deps

cuda_wheels=(nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-nvtx==13.0.85)
rmm_wheels=(librmm-cu13==25.10.0 rapids-logger==0.1.19)
# With the later generation of cuda::mr, for the examples.
rmm_next_wheels=(librmm-cu13==26.10.0 rapids-logger==0.3.0)
# To build and test the Python package in the tree.
python_wheels=(nanobind==3.1.0 pytest==9.2.0 "numpy>=2.2,<3")

# By the name that cmake/probe reports.
declare -A debian_packages=(
  [absl]=libabsl-dev
  [benchmark]=libbenchmark-dev
  [CLI11]=libcli11-dev
  [dlpack]=libdlpack-dev
  [GTest]="libgtest-dev libgmock-dev"
  [LibLZMA]=liblzma-dev
  [nlohmann_json]=nlohmann-json3-dev
)
# The repository on GitHub, the release, and options for its build.
declare -A upstream=(
  [absl]="abseil/abseil-cpp 20220623.1 -DABSL_PROPAGATE_CXX_STD=ON"
  [benchmark]="google/benchmark v1.7.1 -DBENCHMARK_ENABLE_TESTING=OFF -DBENCHMARK_ENABLE_WERROR=OFF"
  [CLI11]="CLIUtils/CLI11 v2.1.2 -DCLI11_BUILD_TESTS=OFF -DCLI11_BUILD_EXAMPLES=OFF -DCLI11_BUILD_DOCS=OFF"
  [dlpack]="dmlc/dlpack v1.0 -DBUILD_MOCK=OFF"
  [GTest]="google/googletest release-1.12.1"
  [LibLZMA]="tukaani-project/xz v5.4.1"
  [nlohmann_json]="nlohmann/json v3.11.2 -DJSON_BuildTests=OFF"
)

have() { command -v "$1" >/dev/null; }
say() { echo "dev: $*" >&2; }
die() {
  say "$@"
  exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    tail -n 30 <<<"$output" >&2
    return 1
  }
}

# The functions below run as conditions, where `set -e` is off, so each step checks its own status.

# apt_unpack FOLDER PACKAGE...: unpacks the packages, and what they need that the system lacks.
# With `foreign` set to an architecture, they are that one's, of which the system has nothing.
apt_unpack() {
  have apt-get && have dpkg-deb || return 1
  local folder=$1 work=$deps/apt${foreign:+-$foreign} needed file
  shift
  local options=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  if [[ -n ${foreign:-} ]]; then
    options+=(-o "APT::Architecture=$foreign" -o "APT::Architectures=$foreign" -o Dir::State::status=/dev/null)
  fi
  rm -rf "$work/debs"
  mkdir -p "$folder" "$work"/{lists/partial,cache/archives/partial,debs}
  # One unreachable source fails the update, though the others may have all that is needed.
  quietly apt-get "${options[@]}" update || true
  mapfile -t needed < <(
    apt-get "${options[@]}" --simulate --no-install-recommends install "$@" 2>/dev/null |
      awk '$1 == "Inst" { print $2 }' || true
    # A -dev package's CMake files expect its library beside them, even if the system has it too.
    apt-cache "${options[@]}" depends --important "$@" 2>/dev/null |
      awk '$1 == "Depends:" && $2 ~ /^lib/ { print $2 }'
  )
  (cd "$work/debs" && quietly apt-get "${options[@]}" download "$@" "${needed[@]}") || return 1
  for file in "$work"/debs/*.deb; do dpkg-deb --extract "$file" "$folder" || return 1; done
}

# build_upstream NAME
build_upstream() {
  have git || return 1
  local release source=$deps/source/$1
  read -ra release <<<"${upstream[$1]}"
  say "building ${release[0]} ${release[1]} from source"
  rm -rf "$source"
  GIT_TERMINAL_PROMPT=0 quietly git clone --depth 1 --branch "${release[1]}" \
    "https://github.com/${release[0]}" "$source" &&
    quietly cmake -S "$source" -B "$source/.build" -DCMAKE_BUILD_TYPE=Release \
      -DCMAKE_INSTALL_PREFIX="$deps/usr" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_CXX_STANDARD=20 \
      -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DBUILD_TESTING=OFF \
      "${release[@]:2}" &&
    quietly cmake --build "$source/.build" --parallel "${jobs:?}" --target install
}

# Runs the system's Python if it has pip, and otherwise a private copy of Debian's.
run_python() {
  if python3 -m pip --version &>/dev/null; then
    python3 "$@"
    return
  fi
  local root=$deps/python
  if [[ ! -d $root/usr/lib/python3/dist-packages/pip ]]; then
    apt_unpack "$root" python3-pip || return 1
  fi
  local libraries=("$root"/{usr/,}lib/*-linux-gnu)
  PATH=$root/usr/bin:$PATH PYTHONPATH=$root/usr/lib/python3/dist-packages${PYTHONPATH:+:$PYTHONPATH} \
    LD_LIBRARY_PATH=${libraries[0]}:${libraries[1]} python3 "$@"
}

# pip_unpack NAME PIP_ARG...: makes .deps/NAME hold exactly these wheels.
pip_unpack() {
  local folder=$deps/$1
  shift
  [[ -f $folder/pins && $(<"$folder/pins") == "$*" ]] && return
  say "fetching wheels into .deps/${folder#"$deps"/}"
  rm -rf "$folder"
  quietly run_python -m pip install --only-binary :all: --target "$folder" "$@" &&
    echo "$*" >"$folder/pins"
}

fetch_cuda() {
  pip_unpack cuda --no-deps "${cuda_wheels[@]}" ||
    die "could not fetch CUDA's headers. Install Python 3 with pip and check the network," \
      "or install the CUDA 13 toolkit and set CUDA_HOME."
}

fetch_rmm() {
  pip_unpack rmm --no-deps "${rmm_wheels[@]}" || say "could not fetch RMM; going on without it"
}

fetch_rmm_next() {
  pip_unpack rmm_next --no-deps "${rmm_next_wheels[@]}" ||
    say "could not fetch the newer RMM; going on without it"
}

fetch_python_tools() {
  pip_unpack python-tools "${python_wheels[@]}" ||
    say "could not fetch nanobind and pytest; going on without the Python package"
}

# conda_install NAME PACKAGE...: makes .deps/NAME an environment with these packages of conda-forge.
conda_install() {
  local folder=$deps/$1 client
  shift
  [[ -f $folder/pins && $(<"$folder/pins") == "$*" ]] && return
  client=$(command -v micromamba || command -v mamba || command -v conda) ||
    die "this needs packages of conda-forge: $*. Install micromamba, mamba or conda."
  say "fetching packages of conda-forge into .deps/${folder#"$deps"/}"
  rm -rf "$folder"
  quietly "$client" create --yes --prefix "$folder" --override-channels --channel conda-forge "$@" ||
    die "could not fetch $* from conda-forge. Check the network."
  echo "$*" >"$folder/pins"
}

# Sets `missing` to those of the named packages that the build would not find.
probe() {
  # The folder is this process's own, as several commands may run at once.
  local IFS=';' folder=$deps/probe-$$
  rm -rf "$folder"
  quietly cmake -S cmake/probe -B "$folder" "-DPACKAGES=$*" "-DWEIR_DEPS_DIR=$deps" ||
    die "CMake cannot build here. weir needs CMake 3.22, make or ninja, and a C++20 compiler."
  mapfile -t missing <"$folder/missing"
  rm -rf "$folder"
}

# fetch_missing [NAME...]: what the library and the command need, and the named packages too.
fetch_missing() {
  have cmake || die "CMake is missing. Install CMake 3.22 or later and a C++20 compiler."
  if ! have make && have ninja; then export CMAKE_GENERATOR=Ninja; fi
  local missing name names packages=()
  probe cuda absl CLI11 nlohmann_json LibLZMA "$@"
  if [[ ${missing[0]:-} == cuda ]]; then
    fetch_cuda
    missing=("${missing[@]:1}")
  fi
  ((${#missing[@]})) || return 0

  for name in "${missing[@]}"; do
    read -ra names <<<"${debian_packages[$name]}"
    packages+=("${names[@]}")
  done
  say "fetching ${missing[*]} into .deps/"
  if apt_unpack "$deps" "${packages[@]}"; then probe "${missing[@]}"; fi
  for name in "${missing[@]}"; do
    build_upstream "$name" ||
      die "could not fetch $name with apt-get, or build it with git. Check the network, or" \
        "install the development packages of: ${missing[*]} (Debian: ${packages[*]})."
  done
}
