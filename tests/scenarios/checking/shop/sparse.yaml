# Manifests that leave as much as they can to the API server.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: pod, namespace: lab}
    spec: &pod
      # The test's API server runs without the ServiceAccount plugin.
      serviceAccountName: app
      automountServiceAccountToken: false
      hostNetwork: true
      hostPID: false
      nodeSelector: {}
      tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists}]
      volumes:
        - {name: bare}
        - {name: sized, emptyDir: {sizeLimit: 1024Mi}}
        - {name: host, hostPath: {path: /tmp}}
        - {name: config, configMap: {name: a}}
        - {name: token, projected: {sources: [{serviceAccountToken: {path: t}}]}}
        - {name: info, downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}
      initContainers: [{name: init, image: "localhost:5000/init", args: [], env: null}]
      containers:
        - name: app
          image: app:1
          ports: [{containerPort: 80}]
          env:
            - {name: EMPTY, value: ""}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
          resources: {limits: {cpu: 2, memory: 1.5Gi}, requests: {cpu: 0.25}}
          volumeMounts: [{name: bare, mountPath: /bare, readOnly: false}]
          livenessProbe: {httpGet: {port: 80}, initialDelaySeconds: 0}
          readinessProbe: {grpc: {port: 80}}
          lifecycle: {preStop: {httpGet: {port: 80}}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: deployment, namespace: lab}
    spec: &workload
      selector: {matchLabels: {app: a}}
      template: &template {metadata: {labels: {app: a}}, spec: *pod}
  - {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: replicas, namespace: lab}, spec: *workload}
  - {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: daemons, namespace: lab}, spec: *workload}
  - {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: stateful, namespace: lab}, spec: *workload}
  - {apiVersion: v1, kind: ReplicationController, metadata: {name: controller, namespace: lab}, spec: {template: *template}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: job, namespace: lab}
    spec:
      manualSelector: true
      selector: {matchLabels: {app: a}}
      template: &once {metadata: {labels: {app: a}}, spec: {<<: *pod, restartPolicy: Never}}
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: cron, namespace: lab}
    spec: {schedule: "@daily", jobTemplate: {metadata: {name: a}, spec: {template: *once}}}
  - apiVersion: v1
    kind: Service
    metadata: {name: service, namespace: lab}
    spec:
      type: LoadBalancer
      ports: [{port: 80, nodePort: 30080}]
      # Only a cluster can allocate these.
      clusterIP: 10.96.0.99
      clusterIPs: [10.96.0.99]
      ipFamilies: [IPv4]
      ipFamilyPolicy: SingleStack
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: claim, namespace: lab}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2048Mi}}}
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: network, namespace: lab}
    spec: {egress: [{ports: [{port: 53}]}]}
  - {apiVersion: v1, kind: Secret, metadata: {name: secret, namespace: lab}, stringData: {word: hi}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: binding, namespace: lab}
    roleRef: {kind: ClusterRole, name: view}
    subjects: [{kind: User, name: a}, {kind: ServiceAccount, name: b}]
