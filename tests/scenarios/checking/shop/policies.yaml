# Requests must be set. A Pod that sets only limits gets them from the API server.
apiVersion: policies.kubewarden.io/v1
kind: ClusterAdmissionPolicy
metadata: {name: requests}
spec:
  module: builtin://cel
  mutating: false
  settings:
    validations:
      - expression: object.spec.containers.all(c, has(c.resources.requests) && has(c.resources.requests.memory))
        message: set a memory request
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
---
apiVersion: policies.kubewarden.io/v1
kind: ClusterAdmissionPolicy
metadata: {name: baseline}
spec:
  module: builtin://pod-security
  mutating: no
  settings: {level: baseline}
  namespaceSelector: {matchLabels: {environment: prod}}
  rules:
    - {apiGroups: ["", apps], apiVersions: [v1], resources: [pods, deployments], operations: [CREATE]}
---
apiVersion: policies.kubewarden.io/v1
kind: AdmissionPolicy
metadata: {name: private-files, namespace: shop}
spec:
  module: builtin://cel
  mutating: false
  settings:
    validations:
      - expression: object.spec.?volumes.orValue([]).all(v, !has(v.secret) || v.secret.defaultMode == 256)
  matchConditions:
    - {name: cached-images, expression: "object.spec.containers.all(c, c.imagePullPolicy == 'IfNotPresent')"}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
---
apiVersion: policies.kubewarden.io/v1
kind: ClusterAdmissionPolicyGroup
metadata: {name: redundant}
spec:
  expression: replicated() || stateless()
  message: run two replicas
  objectSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [batch]}]}
  policies:
    replicated:
      module: builtin://cel
      settings: {validations: [{expression: object.spec.replicas > 1}]}
    stateless:
      module: builtin://cel
      settings: {validations: [{expression: object.spec.strategy.type == 'Recreate'}]}
  rules:
    - {apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE]}
