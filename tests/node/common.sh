# shellcheck shell=bash
# What the outside of the node (node) and its inside (boot) both need.

fail() {
  echo "$*" >&2
  exit 1
}

# Sets $state, $cgroup and $KUBECONFIG from the path of a state folder.
use_state() {
  state=$(realpath -m "$1")
  # shellcheck disable=SC2034 # read by the scripts that include this one
  cgroup=wasmgate-node-$(printf %s "$state" | cksum | cut -d ' ' -f 1)
  export KUBECONFIG=$state/kubeconfig
}

# retry SECONDS COMMAND...
retry() {
  local deadline=$((SECONDS + $1)) output
  shift
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || fail "gave up on: $*: $output"
    sleep 0.2
  done
}

unified_cgroups() {
  [ -e /sys/fs/cgroup/cgroup.controllers ]
}

cgroup_hierarchies() {
  local folder folders=(/sys/fs/cgroup/*)
  if unified_cgroups; then folders=(/sys/fs/cgroup); fi
  for folder in "${folders[@]}"; do
    if [ ! -L "$folder" ] && [ -w "$folder/cgroup.procs" ]; then echo "$folder"; fi
  done
}

cni_plugins() {
  local folder
  for folder in /usr/lib/cni /usr/libexec/cni /opt/cni/bin; do
    if [ -x "$folder/bridge" ]; then
      echo "$folder"
      return
    fi
  done
  return 1
}
