rules:
  - apiGroups: ["*"]
    apiVersions: ["*"]
    resources: ["*"]
    operations: [CREATE, UPDATE]
mutating: true
contextAwareResources:
  - apiVersion: v1
    kind: Namespace
hostCapabilities:
  - kubernetes/get_resource
annotations:
  io.kubewarden.policy.title: gatekeeper
  io.kubewarden.policy.description: Runs Gatekeeper's mutators until they change nothing.
  io.kubewarden.policy.category: Custom rules
  io.kubewarden.policy.license: Apache-2.0
  io.kubewarden.policy.usage: |
    Give Wasmgate the mutators themselves, and it works out these settings, the rules and the grants:
    see [Moving from Gatekeeper](../../moving/gatekeeper.md).
