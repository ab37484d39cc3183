# shellcheck shell=bash
# Cross-builds for aarch64, and runs tests under emulation. Sourced by ./dev.

fetch_aarch64() {
  local folder=${deps:?}/aarch64
  [[ -f $folder/fetched ]] && return
  say "fetching a cross-compiler, QEMU and libraries for aarch64 into .deps/aarch64"
  apt_unpack "$folder/tools" g++-aarch64-linux-gnu qemu-user-static &&
    foreign=arm64 apt_unpack "$folder" libabsl-dev libcli11-dev nlohmann-json3-dev liblzma-dev \
      libgtest-dev libgmock-dev && touch "$folder/fetched"
}

check_aarch64() {
  local folder=$deps/aarch64 tools=$deps/aarch64/tools root=/
  local libraries=$folder/usr/lib/aarch64-linux-gnu
  fetch_missing
  fetch_aarch64 || die "could not fetch the packages for aarch64. That needs Debian's apt-get, and the network."
  # What the system already has was not unpacked.
  if [[ -d $tools/usr/aarch64-linux-gnu/include ]]; then root=$tools; fi
  export PATH=$tools/usr/bin:$PATH
  local emulator=(qemu-aarch64-static -L "$root/usr/aarch64-linux-gnu") cuda=()
  if [[ -d $deps/cuda ]]; then cuda=("-DCUDAToolkit_ROOT=$deps/cuda/nvidia/cu13"); fi
  # The first folder is for the cross-compiler, and the second for what it builds.
  export LD_LIBRARY_PATH=$tools/usr/lib/x86_64-linux-gnu:$PWD/build-aarch64/tests/sim
  CXX=aarch64-linux-gnu-g++ CC=aarch64-linux-gnu-gcc configure build-aarch64 -DCMAKE_SYSTEM_NAME=Linux \
    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_{C,CXX}_FLAGS="--sysroot=$root" "-DWEIR_DEPS_DIR=$folder" "${cuda[@]}" \
    "-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,$libraries" "-DLIBLZMA_LIBRARY=$libraries/liblzma.a" \
    -DWEIR_BUILD_{BENCH,PYTHON}=OFF
  build build-aarch64 --target weir weir_command weir_sim conformance_test

  local resource
  for resource in host host-numa pinned; do
    say "$resource on aarch64"
    # A filter that matches nothing would pass.
    "${emulator[@]}" build-aarch64/tests/conformance_test --gtest_brief=1 \
      "--gtest_filter=Conformance/${resource/-/_}.*" | tee build-aarch64/suite.log
    grep -q 'PASSED  ] [1-9]' build-aarch64/suite.log || die "no test ran on $resource"
    "${emulator[@]}" build-aarch64/bin/weir stress --resource "$resource" --limit 64MiB --operations 20000
  done
  "${emulator[@]}" build-aarch64/bin/weir replay bench/traces/llm_finetune.csv.xz --resource host
}
