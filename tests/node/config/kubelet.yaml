apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDomain: cluster.local
clusterDNS: ["@ADDRESS@"]
resolvConf: "@STATE@/resolv.conf"
volumePluginDir: "@STATE@/volume-plugins"

# Nothing outside the node's network can reach the kubelet.
authentication:
  anonymous: { enabled: true }
  webhook: { enabled: false }
authorization: { mode: AlwaysAllow }

# The machine is not the kubelet's to manage.
cgroupDriver: cgroupfs
cgroupRoot: "/@CGROUP@"
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 50Mi }
featureGates: { KubeletInUserNamespace: true }
