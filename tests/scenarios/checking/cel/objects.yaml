# The first object is also the one that expressions.txt is about.
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels: {app.kubernetes.io/name: web, team: a}
  annotations:
    example.com/docs: https://user@docs.example.com:8443/a%20b/c?x=1&x=2&y=a+b#top
    example.com/note: "héllo \"wörld\"\n"
    example.com/expires: "2031-03-09T06:30:15.5+02:00"
spec:
  securityContext: {runAsNonRoot: true, runAsUser: 1000, supplementalGroups: [3, 1, 2]}
  containers:
    - name: web
      image: registry.example.com/web:1.4.2
      args: [--port=8080, --verbose]
      ports: [{containerPort: 8080}, {containerPort: 9090, name: metrics}]
      resources: {limits: {cpu: 0.5, memory: 1.5Gi}}
      securityContext: {capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}
    - name: proxy
      image: ghcr.io/acme/proxy:v2.0
      resources: {limits: {cpu: 1, memory: 128Mi}}
      securityContext: {capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Pod
metadata: {name: root-shell, namespace: shop, annotations: {example.com/docs: "http://wiki.internal/x"}}
spec:
  hostNetwork: true
  volumes: [{name: root, hostPath: {path: /}}]
  initContainers: [{name: setup, image: busybox}]
  containers:
    - name: shell
      image: "busybox:latest"
      securityContext: {privileged: true, capabilities: {add: [SYS_ADMIN]}}
      resources: {requests: {memory: 3Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: probe, namespace: lab, labels: {team: ""}}
spec:
  hostNetwork: false
  containers: [{name: probe, image: "registry.example.com/probe:0.9.0-rc.1", securityContext: {privileged: true}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: large, namespace: shop, labels: {team: b}}
spec:
  replicas: 5
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: "registry.example.com/web:1.3.9"}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: small, namespace: lab}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: nginx}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: existing, namespace: shop, labels: {team: b}}
spec:
  template:
    spec: {containers: [{name: web, image: "registry.example.com/web:1.3.9"}]}
---
apiVersion: v1
kind: Service
metadata: {name: inside, namespace: shop, labels: {team: a}}
spec: {ports: [{port: 80}], externalIPs: [192.0.2.10]}
---
apiVersion: v1
kind: Service
metadata: {name: outside, namespace: shop, labels: {team: a}}
spec: {ports: [{port: 80}], externalIPs: [192.0.2.10, 198.51.100.7]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: plain, namespace: shop, labels: {team: a}}
spec: {ingressClassName: public, rules: [{host: shop.example.com}]}
