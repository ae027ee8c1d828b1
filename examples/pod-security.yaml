apiVersion: policies.kubewarden.io/v1
kind: ClusterAdmissionPolicy
metadata:
  name: pod-security
spec:
  module: builtin://pod-security
  settings:
    level: baseline
  mutating: false
  rules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods, pods/ephemeralcontainers]
      operations: [CREATE, UPDATE]
    - apiGroups: [apps, batch]
      apiVersions: [v1]
      resources: [deployments, replicasets, statefulsets, daemonsets, jobs, cronjobs]
      operations: [CREATE, UPDATE]
