apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {environment: prod}}
---
apiVersion: v1
kind: Namespace
metadata: {name: lab}
---
apiVersion: v1
kind: Pod
metadata: {name: only-limits, namespace: shop}
spec:
  volumes: [{name: key, secret: {secretName: key, defaultMode: 0400}}]
  containers:
    - &web
      name: web
      image: example.com/web:1
      resources: {limits: {memory: 64Mi}}
    - {<<: *web, name: second}
---
apiVersion: v1
kind: Pod
metadata: {name: careless, namespace: shop}
spec:
  hostNetwork: yes
  volumes: [{name: key, secret: {secretName: key}}]
  containers:
    - name: web
      image: example.com/web:1
      securityContext:
        privileged: true
---
apiVersion: v1
kind: Pod
metadata: {name: latest, namespace: shop}
spec:
  volumes: [{name: key, secret: {secretName: key}}]
  containers: [{name: web, image: example.com/web, resources: {requests: {memory: 1Mi}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: experiment, namespace: lab}
spec:
  hostPID: true
  volumes: [{name: key, secret: {secretName: key}}]
  containers: [{name: web, image: "example.com/web:1"}]
---
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: single, namespace: shop}
    spec: &spec
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec: {containers: [{name: web, image: "example.com/web:1"}]}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: double, namespace: shop}
    spec: {<<: *spec, replicas: 2}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: nightly, namespace: lab, labels: {tier: batch}}
    spec: *spec
