#!/bin/bash
# One Kubernetes node with a registry, for the container that remote_machines.py starts and for no other place.
# Everything listens on that container's loopback. /kubernetes holds the programs, and $1 is the registry's port.
set -eu
[ "$(uname -n)" = wheelyard-node ] || exit 2
registry=127.0.0.1:$1
state=/var/lib/remote/node
export PATH=/kubernetes:$PATH KUBECONFIG=$state/admin.conf
mkdir -p $state/logs /etc/cni/net.d "$state/hosts/$registry"
cd $state

start() {
  "$@" >"logs/$1" 2>&1 &
}

wait_for() {
  for _ in $(seq 600); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.5
  done
  tail -n 20 logs/*
  exit 1
}

# kubelet demands these of the kernel, which is the host's. It gets files that say so, and the kernel is left alone.
pretend() {
  echo "$2" >"${1//\//-}"
  mount --bind "${1//\//-}" "/proc/sys/$1"
}
pretend vm/overcommit_memory 1
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
mkfifo /dev/kmsg
exec 9<>/dev/kmsg
mount --make-rshared /

address=10.66.0.1 # a node must have one besides loopback
ip link add node type bridge
ip address add $address/32 dev node
ip link set node up
echo "127.0.0.1 wheelyard-node" >>/etc/hosts

openssl genrsa -out accounts.key 2048 2>/dev/null
openssl req -x509 -nodes -newkey rsa:2048 -days 2 -subj /CN=node -addext subjectAltName=IP:127.0.0.1 \
  -keyout node.key -out node.crt 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
kubectl config set-cluster node --server https://127.0.0.1:6443 --certificate-authority node.crt --embed-certs
kubectl config set-credentials admin --token "$token"
kubectl config set-context node --cluster node --user admin
kubectl config use-context node

cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods",
 "plugins": [{"type": "bridge", "ipam": {"type": "host-local", "subnet": "10.66.1.0/24"}}]}
END
echo "[host.\"http://$registry\"]" >"hosts/$registry/hosts.toml"
cat >containerd.toml <<END
version = 2
root = "$state/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$registry/pause:1"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
registry.config_path = "$state/hosts"
END
cat >registry.yaml <<END
{version: "0.1", storage: {filesystem: {rootdirectory: $state/registry}}, http: {addr: "$registry"}}
END
cat >kubelet.yaml <<END
kind: KubeletConfiguration
apiVersion: kubelet.config.k8s.io/v1beta1
address: 127.0.0.1
authentication: {webhook: {enabled: false}, x509: {clientCAFile: $state/node.crt}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 50Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
END

start docker-registry serve registry.yaml
start containerd --config containerd.toml
start etcd --data-dir etcd --unsafe-no-fsync
start kube-apiserver --bind-address 127.0.0.1 --advertise-address $address --etcd-servers http://127.0.0.1:2379 \
  --endpoint-reconciler-type none --service-cluster-ip-range 10.66.2.0/24 \
  --authorization-mode RBAC --token-auth-file tokens.csv --tls-cert-file node.crt --tls-private-key-file node.key \
  --service-account-issuer https://127.0.0.1:6443 \
  --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
  --kubelet-preferred-address-types Hostname --kubelet-client-certificate node.crt --kubelet-client-key node.key
wait_for kubectl get --raw /readyz
start kube-controller-manager --kubeconfig admin.conf --secure-port 0 --leader-elect=false \
  --root-ca-file node.crt --service-account-private-key-file accounts.key
start kube-scheduler --kubeconfig admin.conf --secure-port 0 --leader-elect=false
start kubelet --kubeconfig admin.conf --config kubelet.yaml --root-dir $state/kubelet --node-ip $address
wait_for kubectl wait --for condition=Ready --timeout 1s node/wheelyard-node
touch ready
wait
