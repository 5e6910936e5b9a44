# Starts a single-node cluster in the current directory, as PID 1 of new pid, mount,
# network and UTS namespaces. It ends, and all else with it, if a daemon does.
# Arguments: the cgroup to stay in, the directory of the CNI plugins, the pause image.
set -eu
dir=$PWD cgroup=$1 cni=$2 pause=$3
node=10.200.0.1

mount -t proc proc /proc
for fixed in /run /var/lib /var/log; do mount -t tmpfs tmpfs $fixed; done
echo node >/proc/sys/kernel/hostname

# The kubelet insists on these values, which are the whole machine's. It is shown files that hold them.
for part in vm kernel; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p /run)
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

# Both ends of the node's link are in here, so service addresses have a route and nothing can leave.
ip link set lo up
ip link add node type veth peer name nowhere
ip address add $node/24 dev node
ip link set node up
ip link set nowhere up
ip route add default dev node
echo 1 >/proc/sys/net/ipv4/ip_forward
nft -f - <<END
table ip enforcer {
	set isolated { type ipv4_addr; }
	chain forward { type filter hook forward priority -10; ip saddr @isolated drop; }
	chain input { type filter hook input priority -10; ip saddr @isolated drop; }
}
END

mkdir cni
cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >containerd.toml <<END
version = 2
root = "$dir/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = "$dir/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$cni", conf_dir = "$dir/cni" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$dir/containerd.sock
authentication: {x509: {clientCAFile: $dir/cert.pem}, anonymous: {enabled: false}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupRoot: /$cgroup
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: /dev/null
volumePluginDir: $dir/plugins
evictionHard: {memory.available: 50Mi}
imageGCHighThresholdPercent: 100
podPidsLimit: 4096
singleProcessOOMKill: true
END

start() {
	"$@" >"$1.log" 2>&1 &
	daemons="${daemons:-} $!"
}
start containerd --config containerd.toml
start etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node --service-cluster-ip-range 10.96.0.0/24 \
	--cert-dir "$dir" --tls-cert-file cert.pem --tls-private-key-file key.pem --client-ca-file cert.pem --authorization-mode RBAC \
	--service-account-issuer https://cluster.invalid --service-account-key-file cert.pem --service-account-signing-key-file key.pem \
	--kubelet-preferred-address-types InternalIP --kubelet-client-certificate cert.pem --kubelet-client-key key.pem

# The rest would back off for seconds, or give up, if the API server were not ready.
read -r _
start kube-controller-manager --kubeconfig inside.yaml --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 500 \
	--root-ca-file cert.pem --service-account-private-key-file key.pem --flex-volume-plugin-dir "$dir/plugins" \
	--controllers serviceaccount,root-ca-cert-publisher,nodelifecycle,persistentvolume-binder,pvc-protection,resourcequota,statefulset,endpointslice
start kube-scheduler --kubeconfig inside.yaml --leader-elect=false --secure-port 0
start kubelet --kubeconfig inside.yaml --config kubelet.yaml --root-dir "$dir/kubelet" --cert-dir "$dir/kubelet" --node-ip $node
start kube-proxy --kubeconfig inside.yaml --proxy-mode iptables --conntrack-max-per-core 0 --oom-score-adj 0 \
	--conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0

while sleep 1; do
	for pid in $daemons; do kill -0 "$pid"; done
done
