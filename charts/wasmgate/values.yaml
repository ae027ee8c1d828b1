# One image serves as the controller, the policy servers and the audit scanner.
# Build and push it with `./dev image REGISTRY/NAME:TAG`, or with the Dockerfile.
image:
  repository: localhost:5000/wasmgate
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# Names, or {name: ...} entries. They reach the policy servers too.
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
additionalLabels: {}
additionalAnnotations: {}

global:
  # For every pod of the chart, and for the default PolicyServer.
  nodeSelector: {}
  affinity: {}
  tolerations: []
  # A constraint with no labelSelector counts the pods of its own component.
  topologySpreadConstraints: []
  # A system-*-critical class also gets the ResourceQuota that GKE demands for it.
  priorityClassName: ""
  cattle:
    # Put before an image.repository that names no registry.
    systemDefaultRegistry: ""
  # The system namespaces. The recommended policies leave them out. Your own police and audit them.
  skipNamespaces:
    - calico-apiserver
    - calico-system
    - cert-manager
    - ingress-nginx
    - istio-system
    - kube-flannel
    - kube-node-lease
    - kube-public
    - kube-system
    - longhorn-system
    - tigera-operator

# What a request in a system namespace gets while no server answers. Ignore admits it, so that a
# network plugin can start; Fail leaves it to each policy's failurePolicy.
systemNamespacesFailurePolicy: Ignore

# No policy and no audit applies to these namespaces, or to the release's own.
exemptNamespaces:
  - kube-system
  - kube-node-lease
# When true, even a policy with allowInsideAdmissionControllerNamespace admits everything there.
alwaysAcceptAdmissionReviewsOnDeploymentsNamespace: false
# API groups that wildcards leave out, besides those of the well-known network plugins.
exemptGroups: []

# The controller. One replica leads; the others stand by.
replicas: 1
logLevel: info
podAnnotations: {}
# The uninstall's Job has the same account.
serviceAccountAnnotations: {}
# These four replace their namesakes under `global`, also for the audit and the uninstall's Job.
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []
additionalEnvironmentVariables: []
# For clusters whose API server cannot reach pod addresses. It applies to policy servers too.
hostNetwork: false
ports:
  webhook: 9443
  healthProbe: 8081
  metrics: 8088

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

resources:
  controller:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 512Mi }
  auditScanner:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }
  preDeleteJob:
    requests: { cpu: 10m, memory: 32Mi }
    limits: { memory: 256Mi }

# Durations are written as 90s, 5m or 8760h. A lifetime must be at least six settling periods.
certificates:
  caLifetime: 87600h
  leafLifetime: 8760h
  # How long API servers get to notice a changed caBundle.
  settle: 30s
  # A Secret in the release's namespace with your own CA in tls.crt and tls.key. It is only read.
  ownCASecret: ""

# Demands a client certificate from the API server.
mTLS:
  enable: false
  # A ConfigMap in the release's namespace whose client-ca.crt issued that certificate.
  configMapName: ""

# The PolicyServer named `default`. The controller creates it, and refuses edits to what is set here,
# except for scaling.
policyServer:
  enabled: true
  replicaCount: 2
  # At most one of these two, for the PodDisruptionBudget. With neither, one replica may be away
  # at a time, unless only one node can run them.
  minAvailable: null
  maxUnavailable: null
  serviceAccountName: policy-server
  serviceAccountAnnotations: {}
  # What context-aware policies may ever read. Without verbs: get, list and watch.
  permissions:
    - apiGroup: ""
      resources: [namespaces, pods, services]
    - apiGroup: networking.k8s.io
      resources: [ingresses]
    - apiGroup: authorization.k8s.io
      resources: [subjectaccessreviews]
      verbs: [create]
  # What is open to namespaced policies. A list replaces the default, and an empty one opens nothing.
  # Host calls; by default [crypto/*].
  namespacedPoliciesCapabilities: null
  # The namespaces that may use this server; by default ["*"].
  namespacedPoliciesFrom: null
  # Modules; by default ["builtin://*", ghcr.io/kubewarden/policies/*].
  namespacedPoliciesModules: null
  # Writes a JSON line for each decision to the pods' standard output.
  decisionLog: false
  env: []
  annotations: {}
  labels: {}
  securityContexts: {}
  # These five replace their namesakes under `global`.
  nodeSelector: {}
  affinity: {}
  tolerations: []
  # With none, the pods are spread over nodes and zones where that is possible.
  topologySpreadConstraints: []
  priorityClassName: ""
  requests: { cpu: 100m, memory: 128Mi }
  # The server shares out the memory limit, and sheds work to keep within it.
  limits: { memory: 2Gi }
  # For pulling policy modules: a kubernetes.io/dockerconfigjson Secret.
  imagePullSecret: ""
  # Further credentials, for modules and for the images that policies look at. See docs/reference/images.md.
  registryCredentials:
    # Pull Secrets in this namespace.
    secrets: []
    # The namespaces, or ["*"], whose Pods' own pull Secrets are used. The server may then get any Secret there.
    podPullSecretsFrom: []
    # The kubelet's credential providers, as in its CredentialProviderConfig.
    providers: []
    # Docker's credential helpers, as {HOST: NAME}.
    helpers: {}
    # Where those programs come from: a volume's source, or {image, command} that copies them to /credential-programs.
    programs: {}
    installer: {}
  insecureSources: []
  # Entries of {uri: HOST, certs: [PEM]}.
  sourceAuthorities: null
  # Names of ConfigMaps.
  verificationConfig: ""
  sigstoreTrustConfig: ""
  webhookPort: null
  readinessProbePort: null
  metricsPort: null

# Built-in policies on the default PolicyServer. Each also takes `mode`. Change them here: edits by
# hand are refused. Settings that fill in defaults make a policy mutate, in protect mode.
recommendedPolicies:
  enabled: false
  # monitor, warn or protect.
  defaultPolicyMode: monitor
  # More system namespaces, as in global.skipNamespaces.
  skipAdditionalNamespaces: []
  podSecurity:
    enabled: true
    settings: { level: baseline }
  allowedImages:
    enabled: true
    settings:
      tags: { deny: [latest] }
  containerResources:
    enabled: true
    settings:
      cpu: { requireRequest: true }
      memory: { requireRequest: true, requireLimit: true }
  probes:
    enabled: true
    settings: { require: [readiness] }
  services:
    enabled: true
    settings: {}
  riskyRbac:
    enabled: true
    settings: {}
  ingress:
    enabled: true
    settings: { requireTls: true, allowWildcards: false, uniqueHosts: false }

# Kyverno's ValidatingPolicies, MutatingPolicies and ImageValidatingPolicies, on the default PolicyServer. See docs/moving/kyverno.md.
kyverno:
  # off; observe, which blocks, changes and writes nothing of theirs; or enforce.
  mode: "off"
  # The namespace whose PolicyExceptions of Kyverno's count, or "*". Empty means that none does.
  exceptionNamespace: ""
  # For a cluster that does not have Kyverno's own CRDs.
  installCRDs: false

# Gatekeeper's templates, constraints and mutators, on the default PolicyServer. See docs/moving/gatekeeper.md.
gatekeeper:
  # off; observe, which blocks, changes and writes nothing of theirs; or enforce.
  mode: "off"
  # Where its Config is. Its policies do not see that namespace at admission.
  namespace: gatekeeper-system
  # What happens to a request while no server answers. Ignore admits it, as Gatekeeper does; Fail refuses it.
  failurePolicy: Ignore
  # Whether constraints see deletions, and connections such as exec.
  enableDeleteOperations: false
  enableConnectOperations: false
  # For a cluster that does not have Gatekeeper's own CRDs.
  installCRDs: false

installOpenReportsCRDs: true
installPolicyReportCRDs: false
# Lets the chart replace Kubewarden's CRDs, when you move from it.
replaceKubewardenCRDs: false

auditScanner:
  enable: true
  # openreports or policyreport.
  reportCRDsKind: openreports
  serviceAccountName: audit-scanner
  serviceAccountAnnotations: {}
  # Pods that split the namespaces between them.
  shards: 1
  cronJob:
    schedule: "*/60 * * * *"
    failedJobsHistoryLimit: 5
    successfulJobsHistoryLimit: 3
    activeDeadlineSeconds: 10800
  containerRestartPolicy: Never
  # More system namespaces, as in global.skipNamespaces.
  skipAdditionalNamespaces: []
  # Resources that the scan leaves out, such as secrets.
  skipResources: []
  # More that the scanner may list: entries of {apiGroups, resources}.
  extraRules: []
  # Keeps a report only for objects that fail a policy.
  failuresOnly: false
  logLevel: info
  outputScan: false
  disableStore: false
  parallelNamespaces: 1
  parallelResources: 100
  parallelPolicies: 5
  pageSize: 500

# Export over OTLP. Prometheus can scrape /metrics without any of this.
telemetry:
  # sidecar needs the OpenTelemetry Operator; custom sends to a collector of yours.
  mode: sidecar
  metrics: false
  tracing: false
  sidecar:
    metrics:
      # The port of each server's Service that leads to the sidecar's metrics.
      port: 8080
    tracing:
      # {endpoint: HOST:PORT, tls: {insecure: true}}
      jaeger: {}
  custom:
    endpoint: ""
    insecure: false
    # A Secret with ca.crt.
    otelCollectorCertificateSecret: ""
    # A Secret with tls.crt and tls.key.
    otelCollectorClientCertificateSecret: ""

# Has the Prometheus Operator scrape the controller and every policy server.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Alerts, for the Prometheus Operator. They expect the labels that the ServiceMonitor gives.
prometheusRule:
  enabled: false
  labels: {}
  # Names of alerts to leave out.
  disabled: []
  # How long without an audit is a fault. Keep it above the period of auditScanner.cronJob.schedule.
  maxAuditAge: 25h
  # Where you serve docs/reference/runbooks.md. Each alert then links to its section.
  runbookUrl: ""

# A ConfigMap with a dashboard, for Grafana's sidecar to load.
grafanaDashboard:
  enabled: false
  # Empty means the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"

# Limits who may connect to our pods. Each list holds NetworkPolicy peers.
networkPolicy:
  enabled: false
  # The API servers, usually as an ipBlock. If it is empty, the webhook ports stay open to anyone.
  webhookFrom: []
  # Who may read metrics, such as Prometheus, besides our own pods and webhookFrom.
  metricsFrom: []
