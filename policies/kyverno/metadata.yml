rules:
  - apiGroups: ["*"]
    apiVersions: ["*"]
    resources: ["*"]
    operations: [CREATE, UPDATE]
mutating: false
hostCapabilities:
  - kubernetes/*
  - oci/*
annotations:
  io.kubewarden.policy.title: kyverno
  io.kubewarden.policy.description: Runs one of Kyverno's ValidatingPolicies, MutatingPolicies or ImageValidatingPolicies.
  io.kubewarden.policy.category: Custom rules
  io.kubewarden.policy.license: Apache-2.0
  io.kubewarden.policy.usage: |
    Give Wasmgate the resource itself, and it works out these settings, the rules and the grants:
    see [Moving from Kyverno](../../moving/kyverno.md).
