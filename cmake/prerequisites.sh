# shellcheck shell=bash
# Gets what ./dev needs: from the system if it is new enough there, else from apt or conda-forge.
# A library that neither has is left to CMake, which fetches a pinned version.

deps=$PWD/.deps
dataset=/usr/share/datasets/fashion-mnist
llvm_version=22
python=$PWD/build/python/bin/python
export PATH=$PATH:$deps/bin

have() { command -v "$1" >/dev/null; }
say() { echo "./dev: $*" >&2; }

# Never asks for a password.
from_apt() {
  local as_root=()
  have apt-get || return 1
  if [[ $EUID -ne 0 ]]; then
    sudo -n true 2>/dev/null || return 1
    as_root=(sudo -n)
  fi
  say "installing $* with apt"
  [[ -n ${apt_updated:-} ]] || "${as_root[@]}" apt-get update -qq || true
  apt_updated=1
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

from_conda() {
  local client verb=create
  [[ ! -d $deps/conda-meta ]] || verb=install
  for client in micromamba mamba conda; do
    have $client || continue
    say "installing $* from conda-forge into ${deps#"$PWD"/}"
    $client $verb -q -y -p "$deps" --override-channels -c conda-forge "$@" >/dev/null && return
  done
  return 1
}

# Whether the compiler finds HEADER, here or in .deps, and CONDITION holds in it.
has_header() { # HEADER [CONDITION]
  printf '#include <%s>\n#if !(%s)\n#error\n#endif\n' "$1" "${2:-1}" |
    "${CXX:-c++}" -std=c++20 -I "$deps/include" -E -x c++ - >/dev/null 2>&1
}

compiler_fits() { has_header source_location '__GNUC__ >= 12 || __clang_major__ >= 16'; }
cmake_fits() { have cmake && cmake --version | awk -F '[ .]' 'NR == 1 { exit !($3 * 100 + $4 >= 325) }'; }

need_build_tools() {
  compiler_fits || from_apt g++ || true
  if ! compiler_fits && [[ -z ${CXX:-} ]] && { have g++-12 || from_apt g++-12; }; then export CXX=g++-12; fi
  compiler_fits || { say "tutti needs GCC 12 or Clang 16, or newer; install one and set CXX to it" && exit 1; }

  cmake_fits || from_apt cmake || true
  if ! cmake_fits && { [[ -x $deps/bin/cmake ]] || from_conda 'cmake>=3.25'; }; then PATH=$deps/bin:$PATH; fi
  cmake_fits || { say "tutti needs CMake 3.25 or newer; install it, for example with: pip install cmake" && exit 1; }

  have ninja || from_apt ninja-build || have make || from_conda ninja ||
    { say "install ninja or make" && exit 1; }
  have ccache || from_apt ccache || true
}

need_libraries() {
  local missing=()
  has_header asio/version.hpp 'ASIO_VERSION >= 103300' || missing+=('asio>=1.33')
  has_header CLI/Version.hpp 'CLI11_VERSION_MAJOR * 100 + CLI11_VERSION_MINOR >= 201' || missing+=(cli11)
  has_header doctest/doctest.h 'DOCTEST_VERSION >= 20409' || missing+=(doctest)
  has_header nlohmann/json_fwd.hpp 'NLOHMANN_JSON_VERSION_MAJOR * 100 + NLOHMANN_JSON_VERSION_MINOR >= 311' ||
    missing+=(nlohmann_json)
  has_header fmt/base.h || missing+=('fmt>=11')
  has_header openssl/hmac.h || from_apt libssl-dev || missing+=(openssl)
  has_header zlib.h || from_apt zlib1g-dev || missing+=(zlib)
  [[ ${#missing[@]} -eq 0 ]] || from_conda "${missing[@]}" || have git || from_apt git ca-certificates ||
    { say "fetching ${missing[*]} needs git or a conda client; install one" && exit 1; }
}

need_dataset() {
  [[ -d $dataset ]] || from_apt dataset-fashion-mnist ||
    say "Fashion-MNIST (Debian: dataset-fashion-mnist) cannot be installed, so training uses generated data"
}

need_peers() {
  { have mpirun && have mpicxx && has_header gloo/config.h; } || from_apt openmpi-bin libopenmpi-dev libgloo-dev ||
    { say "install Open MPI and Gloo (Debian: openmpi-bin, libopenmpi-dev, libgloo-dev)" && false; }
}

# Each gets a prefix of its own, since their files have the same names.
need_more_mpis() {
  local mpis=$PWD/build/mpi name
  for name in openmpi mpich; do
    [[ -e $mpis/${name}5/include/mpi.h ]] || deps=$mpis/${name}5 from_conda "$name=5" ||
      say "$name 5 is left out; it needs micromamba, mamba or conda"
  done
  [[ -e $mpis/intelmpi/include/mpi.h ]] || { need_python pip && say "installing Intel MPI with pip into build/mpi" &&
    "$python" -m pip install -q --disable-pip-version-check --prefix "$mpis/intelmpi" impi-rt impi-devel; } ||
    say "Intel MPI is left out; it needs pip and an x86-64 processor"
}

need_http() {
  has_header microhttpd.h || from_apt libmicrohttpd-dev || from_conda libmicrohttpd ||
    say "libmicrohttpd is missing, so samples/service is left out"
}

# Tests report themselves skipped without what they need.
wish_for() { # PROGRAM DEBIAN-PACKAGES...
  PATH=$PATH:/usr/sbin have "$1" || from_apt "${@:2}" || say "$1 is missing, so its tests are skipped"
}

need_test_tools() {
  need_http
  wish_for ip iproute2
  wish_for sysctl procps
  wish_for nft nftables
  wish_for curl curl
  wish_for wrk wrk
  wish_for mpicxx.openmpi openmpi-bin libopenmpi-dev
  wish_for mpiexec.mpich mpich
  need_python matplotlib || say "matplotlib is missing, so the test of the plots is skipped"
}

# Sets TUTTI_TEST_PYTHON, unless it is set, to a Python with torch and what its tests need. PyTorch
# brings a Python and a C++ runtime, so it gets a prefix of its own.
need_torch() {
  [[ -z ${TUTTI_TEST_PYTHON:-} ]] || return 0
  local prefix=$PWD/build/torch
  [[ -x $prefix/bin/pytest ]] || { deps=$prefix from_conda 'pytorch-cpu>=2.11' transformers pip &&
    "$prefix/bin/python" -m pip install -q --root-user-action ignore pytest expecttest; } ||
    { say "PyTorch needs a conda client, or a Python that has it in TUTTI_TEST_PYTHON" && return 1; }
  export TUTTI_TEST_PYTHON=$prefix/bin/python
}

need_slow_launchers() {
  wish_for slurmctld slurmctld slurmd slurm-client
  PATH=$PATH:$PWD/build/torch/bin
  have torchrun || say "torchrun is missing, so its tests are skipped; install PyTorch"
}

need_boost() {
  has_header boost/version.hpp 'BOOST_VERSION >= 108800' || from_conda 'libboost-headers>=1.88' ||
    { say "install the headers of Boost 1.88 or newer" && exit 1; }
}

need_python() { # MODULES
  "$python" -c "import $(IFS=, && echo "$*")" 2>/dev/null && return
  python3 -m venv "$PWD/build/python" 2>/dev/null || { from_apt python3-venv && python3 -m venv "$PWD/build/python"; } || return 1
  say "installing $* with pip into build/python"
  "$python" -m pip install -q --disable-pip-version-check "$@"
}

# Whether liburing can be had, and this machine lets a process use it.
can_use_io_uring() {
  has_header liburing.h || from_apt liburing-dev || return 1
  mkdir -p build
  printf '#include <liburing.h>\nint main() { io_uring r; return io_uring_queue_init(16384, &r, 0); }\n' |
    "${CXX:-c++}" -x c++ - -o build/try-io-uring -luring && build/try-io-uring
}

# The path of an LLVM tool, in the one version whose formatting the sources follow.
llvm() { command -v "$1-$llvm_version" || echo "$deps/bin/$1"; }

# Without the symbolizer, the sanitizers' reports name no function, and so no suppression matches.
need_llvm() {
  local v=$llvm_version
  if [[ ! -x $deps/bin/clang-tidy ]] && ! { have clang-tidy-$v && have clang-format-$v && have clang++-$v &&
    have llvm-symbolizer-$v && [[ -d $(clang++-$v -print-resource-dir)/lib ]]; }; then
    from_apt clang-$v clang-tidy-$v clang-format-$v libclang-rt-$v-dev llvm-$v ||
      from_conda "clang-tools=$v" "clangxx=$v" "compiler-rt=$v" "llvm-tools=$v" ||
      { say "install clang, clang-tidy, clang-format and llvm-symbolizer $v" && exit 1; }
  fi
  have shellcheck || from_apt shellcheck || from_conda shellcheck || { say "install shellcheck" && exit 1; }
}
