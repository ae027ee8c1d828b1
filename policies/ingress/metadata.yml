rules:
  - apiGroups: [networking.k8s.io]
    apiVersions: [v1]
    resources: [ingresses]
    operations: [CREATE, UPDATE]
mutating: false
contextAwareResources:
  - {apiVersion: networking.k8s.io/v1, kind: Ingress}
hostCapabilities: [kubernetes/list_resources_all]
annotations:
  io.kubewarden.policy.title: ingress
  io.kubewarden.policy.description: Requires TLS on Ingresses, refuses wildcard hosts, and keeps hosts unique.
  io.kubewarden.policy.severity: medium
  io.kubewarden.policy.category: Networking
  io.kubewarden.policy.license: Apache-2.0
  io.kubewarden.policy.usage: |
    ```yaml
    settings:
      uniqueHosts: true
      shareWithinNamespace: true
    ```

    Only `uniqueHosts` reads the cluster and needs the grants. It compares hosts by name, across all
    ingress classes. Two Ingresses that claim one host at the same instant can both be admitted, and
    the next audit reports them.

    A rule with no host, and a `defaultBackend` with no rules, take every host and count as wildcards.
    An Ingress that is older than the policy keeps its hosts through updates.
