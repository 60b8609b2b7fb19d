# shellcheck shell=bash
# For tests with machines of their own. Sourcing this runs the script again in new namespaces, where
# nothing can reach a real network, and whatever it starts ends with it.

skip() { echo "skipped: $*" && exit 77; }

if [[ -z ${TUTTI_TEST_INSIDE:-} ]]; then
  apart=(unshare --net --mount --uts --pid --fork --mount-proc --kill-child)
  [[ $EUID -eq 0 ]] || apart+=(--map-root-user)
  { command -v ip >/dev/null && "${apart[@]}" sh -c 'mount -t tmpfs none /run && ip netns add a && ip link add type veth'; } ||
    skip "it needs iproute2, and leave to make namespaces"
  TUTTI_TEST_INSIDE=1 exec "${apart[@]}" "$0" "$@"
fi

mount -t tmpfs none /run
mkdir /run/log /run/home
export HOME=/run/home
ip link set lo up
unset "${!SLURM_@}" "${!MASTER_@}" RANK WORLD_SIZE TUTTI_SECRET TUTTI_SECRET_FILE
pids=()

fail() { echo "FAILED: $*" && tail -n 20 /run/log/* && exit 1; }

need_firewall() {
  PATH=$PATH:/usr/sbin
  nft 'add table inet try; add chain inet try out { type filter hook output priority 0; }
       add rule inet try out tcp dport 9 reject with tcp reset; delete table inet try' ||
    skip "it needs nftables, and a kernel that has its modules"
}

# Machine N is nodeN, at 10.0.0.N and fd00::N. As on Debian, its own name means 127.0.1.1 there, and
# as with Docker, its first interface has the same address as all the others' do.
make_machines() { # COUNT
  local n m
  ip link add switch type bridge
  ip link set switch up
  for n in $(seq "$1"); do
    ip netns add "node$n"
    ip -n "node$n" link add docker0 type veth peer container
    ip link add "port$n" master switch up type veth peer eth0 netns "node$n"
    ip -n "node$n" -batch - <<END
address add 172.17.0.1/16 dev docker0
address add 10.0.0.$n/24 dev eth0
address add fd00::$n/64 dev eth0 nodad
link set lo up
link set docker0 up
link set container up
link set eth0 up
END
    {
      printf '127.0.0.1 localhost\n::1 localhost\n127.0.1.1 node%s\n' "$n"
      for m in $(seq "$1"); do [[ $m -eq $n ]] || echo "10.0.0.$m node$m"; done
    } >"/run/hosts-$n"
  done
}

on() { # MACHINE COMMAND...
  # shellcheck disable=SC2016
  exec ip netns exec "node$1" unshare --uts sh -c \
    'hostname "node$0" && mount --bind "/run/hosts-$0" /etc/hosts && exec "$@"' "$@"
}

start() { # LOG MACHINE COMMAND...
  : >"/run/log/$1"
  on "${@:2}" >>"/run/log/$1" 2>&1 &
  pids+=($!)
}

await() { # LOG PATTERN [TIMES]
  for _ in $(seq 1200); do
    [[ $(grep -oE "$2" "/run/log/$1" | wc -l) -lt ${3:-1} ]] || return 0
    sleep 0.05
  done
  fail "$1 never said '$2'"
}

# Waits for all that has been started, each of which must exit with that code.
finish() { # [CODE]
  local pid code
  for pid in "${pids[@]}"; do
    code=0
    wait "$pid" || code=$?
    [[ $code =~ ^(${1:-0})$ ]] || fail "a process exited with $code"
  done
  pids=()
}

stop() { # [SIGNAL]
  kill "-${1:-TERM}" "${pids[@]}" 2>/dev/null || true
  wait "${pids[@]}" 2>/dev/null || true
  pids=()
}

# Fails unless the programs of that name listen on loopback alone. Hydra lets them inherit its own.
on_loopback_alone() { # MACHINE NAMES
  local sockets
  sockets=$(ip netns exec "node$1" ss -Hltnp | grep -E "\"($2)\"" | grep -v '"mpiexec' | awk '{ print $4 }')
  [[ -n $sockets ]] || fail "nothing listens"
  ! grep -vE '^(127\.|\[::1\]|\[::ffff:127\.)' <<<"$sockets" || fail "those are not loopback"
}

passed() { echo "ok: $*" && rm -f /run/log/*; }
