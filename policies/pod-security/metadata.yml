rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods, pods/ephemeralcontainers, replicationcontrollers]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [jobs, cronjobs]
    operations: [CREATE, UPDATE]
mutating: false
annotations:
  io.kubewarden.policy.title: pod-security
  io.kubewarden.policy.description: Enforces the Pod Security Standards on Pods and workload templates.
  io.kubewarden.policy.severity: high
  io.kubewarden.policy.category: Pod security
  io.kubewarden.policy.license: Apache-2.0
  io.kubewarden.policy.usage: |
    ```yaml
    settings:
      level: restricted
      version: v1.34
      exemptChecks: [hostPorts]
    ```

    A denial lists every violation. Each ends with the name of its check, in brackets, which is the
    name that `exemptChecks` takes. A field that breaks both levels is reported under the baseline
    check alone: exempting `hostPathVolumes` admits host paths at either level, and exempting
    `restrictedVolumes` admits every other kind of volume.

    A Pod that is older than the policy can still be relabelled, updated and deleted. As in
    Kubernetes, it is judged in full when an update changes an image or adds a `kubectl debug`
    container. A workload is judged in full when its template's spec changes, so it can always be
    scaled.
