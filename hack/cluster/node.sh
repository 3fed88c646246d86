#!/usr/bin/env bash
# The first process of the cluster's namespaces, started by hack/cluster.sh. When it ends, the
# kernel ends every other process in them, and their mounts and network go too.
#
#   node.sh STATE_DIR NODE_IP CNI_PLUGIN_DIR
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"
(($# == 3 && $$ == 1)) || usage
STATE=$1 NODE_IP=$2
# shellcheck disable=SC2034 # Read by name, in render.
CNI_PLUGINS=$3
POD_RANGE=${NODE_IP%.*}.0/24
SERVICE_RANGE=10.96.0.0/16
API_SERVICE_IP=10.96.0.1
export KUBECONFIG=$STATE/kubeconfig
cd "$STATE"

# /proc is still the host's, so this is the id by which the host knows this process.
read -r host_pid _ </proc/self/stat
echo "$host_pid $(process_birth "$host_pid")" >init

isolate_files() {
  local path setting
  mount --no-mtab -t proc proc /proc
  # The kubelet and containerd have paths under these built in.
  for path in /run /var/lib /var/log; do
    mount --no-mtab -t tmpfs tmpfs "$path"
  done
  # The kubelet would set these for the whole machine; it gets copies to write to.
  mkdir /run/sysctl
  for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [[ -e /proc/sys/$setting ]] || continue
    cat "/proc/sys/$setting" >"/run/sysctl/${setting##*/}"
    mount --bind "/run/sysctl/${setting##*/}" "/proc/sys/$setting"
  done
  # unshare made every mount private first, so this shares them with pods but not with the host.
  mount --make-rshared /
}

# There is no link and no route to the outside, so no packet leaves.
make_network() {
  hostname node
  ip link set lo up
  # Without an address of its own, a bridge's changes as pods come and go.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip address add "$NODE_IP/24" dev cni0
  ip link set cni0 up
  ip route add "$SERVICE_RANGE" dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

make_credentials() {
  local new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  openssl req -x509 "${new_key[@]}" -subj /CN=test-ca -keyout ca.key -out ca.crt
  openssl req -x509 "${new_key[@]}" -subj /CN=kube-apiserver -keyout api.key -out api.crt \
    -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=IP:$NODE_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local"
  openssl genrsa -out accounts.key 2048
  TOKEN=$(openssl rand -hex 16)
  echo "$TOKEN,admin,admin,system:masters" >tokens.csv
}

# Copies a file of this folder, filling in each @VARIABLE@.
render() {
  local text variable
  text=$(<"$HACK/cluster/$1")
  for variable in STATE NODE_IP POD_RANGE CNI_PLUGINS TOKEN; do
    text=${text//@$variable@/"${!variable}"}
  done
  printf '%s\n' "$text" >"${2:-$1}"
}

declare -A PARTS
start() {
  "$@" >"logs/$1.log" 2>&1 &
  PARTS[$!]=$1
}

# Stands in for the program, so that `cluster.sh api stop` does not end the cluster.
# shellcheck disable=SC2329 # Called by start.
kube-apiserver() {
  while :; do
    env kube-apiserver "$@" &
    echo $! >api.pid
    wait $! || [[ ! -e api.pid ]] || return
    while [[ -e api-stopped ]]; do sleep 0.2; done
  done
}

isolate_files
make_network
make_credentials
mkdir cni
render kubeconfig.yaml kubeconfig
chmod 600 kubeconfig
render bridge.conflist cni/bridge.conflist
render containerd.toml
render kubelet.yaml
render Corefile

start containerd --config containerd.toml
start etcd --data-dir etcd --unsafe-no-fsync \
  --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
  --listen-peer-urls http://127.0.0.1:2380
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NODE_IP" \
  --tls-cert-file api.crt --tls-private-key-file api.key \
  --token-auth-file tokens.csv --authorization-mode RBAC \
  --enable-admission-plugins OwnerReferencesPermissionEnforcement \
  --audit-policy-file "$HACK/cluster/audit.yaml" --audit-log-path audit.jsonl \
  --service-account-issuer https://kubernetes.default.svc.cluster.local \
  --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
  --service-cluster-ip-range "$SERVICE_RANGE" --kubelet-preferred-address-types InternalIP
await 300 kubectl get --raw /readyz

# On a busy machine a missed lease or heartbeat means nothing, so none of them is acted on.
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
  --root-ca-file ca.crt --service-account-private-key-file accounts.key --node-monitor-grace-period 1h
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubeconfig --config kubelet.yaml --root-dir "$STATE/kubelet" \
  --cert-dir "$STATE/kubelet/pki" --node-ip "$NODE_IP"
# In 1.29 the nftables mode is still alpha, and older kernels refuse its rules.
proxy_mode=nftables
[[ $(kube-proxy --version) != *v1.29.* ]] || proxy_mode=iptables
# Masquerading brings replies between pods back through the node, with or without br_netfilter.
start kube-proxy --kubeconfig kubeconfig --proxy-mode "$proxy_mode" --masquerade-all \
  --cluster-cidr "$POD_RANGE" --conntrack-max-per-core 0
start coredns -conf Corefile

wait -n -p ended "${!PARTS[@]}" || true
die "${PARTS[${ended:-0}]:-a part of the cluster} ended"
