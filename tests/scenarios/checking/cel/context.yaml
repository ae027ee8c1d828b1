apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {environment: prod}, annotations: {example.com/owner: team-a}}
---
apiVersion: v1
kind: Namespace
metadata: {name: lab}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: limits, namespace: shop, labels: {use: limits}}
data: {maxReplicas: "3", registries: "registry.example.com/, ghcr.io/acme/", namePattern: '^[a-z]+$'}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: more-limits, namespace: shop, labels: {use: limits}}
data: {maxReplicas: "8"}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: public, labels: {exposure: public}}
spec: {controller: example.com/ingress}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: existing, namespace: shop, labels: {team: a}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: "registry.example.com/web:1.4.0"}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: developer}
rules:
  - {apiGroups: ["", apps, networking.k8s.io], resources: [pods, deployments, services, ingresses], verbs: [create, patch]}
  - {apiGroups: [""], resources: [pods/log], resourceNames: [web], verbs: [get]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: developer}
roleRef: {kind: ClusterRole, name: developer}
subjects: [{kind: Group, name: users}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: owner, namespace: lab}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: User, name: dana}, {kind: ServiceAccount, name: builder, namespace: lab}]
