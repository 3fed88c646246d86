# shellcheck shell=bash
# The programs that make up the cluster. Each function installs some and adds them to TOOL_PATH.

KUBERNETES_VERSION=1.34.3
# The release of the cluster itself. `make e2e-oldest` sets it.
CLUSTER_VERSION=${CLUSTER_VERSION:-$KUBERNETES_VERSION}

client_tools() {
  conda_tools clients "kubernetes-client=$KUBERNETES_VERSION" kubernetes-helm=4.2.0
}

node_tools() {
  apt_install ca-certificates iproute2 iptables nftables openssl
  conda_tools node "kubernetes-server=$CLUSTER_VERSION" "kubernetes-node=$CLUSTER_VERSION" \
    etcd=3.4.16 runc=1.4.1 coredns=1.8.4
  # Debian's release pins these. Unpacked rather than installed, they start no service and do not
  # displace Docker's containerd.
  local packages=(containerd containernetworking-plugins busybox-static)
  UNPACKED=$CACHE/debian-$(cat /etc/os-release - <<<"${packages[*]}" | fingerprint)
  install_once "$UNPACKED" unpack "$UNPACKED" "${packages[@]}"
  TOOL_PATH+=:$UNPACKED/usr/bin
}

# conda-forge's build has no promtool. Debian 12 has it in the server's package, and later releases in its own.
promtool_tools() {
  local dir
  dir=$CACHE/promtool-$(fingerprint </etc/os-release)
  install_once "$dir" unpack_promtool "$dir"
  TOOL_PATH=${TOOL_PATH:+$TOOL_PATH:}$dir/usr/bin
}

unpack_promtool() {
  unpack "$1" prometheus
  [[ -x $1/usr/bin/promtool ]] || unpack "$1" promtool
}

unpack() {
  local dir=$1 archive
  mkdir -p "$dir"
  apt_get update
  (cd "$dir" && apt_get -o APT::Sandbox::User=root download "${@:2}")
  for archive in "$dir"/*.deb; do
    dpkg --extract "$archive" "$dir"
    rm "$archive"
  done
}
