# The defaults of the sections that can be switched off, because a template cannot read values.yaml.
# With them, the notes name each value that was set and has no effect. Empty defaults are left out.
resources:
  auditScanner:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }
mTLS: {}
policyServer:
  replicaCount: 2
  minAvailable: null
  maxUnavailable: null
  namespacedPoliciesCapabilities: null
  namespacedPoliciesFrom: null
  namespacedPoliciesModules: null
  securityContexts: {}
  registryCredentials: {}
  requests: { cpu: 100m, memory: 128Mi }
  limits: { memory: 2Gi }
recommendedPolicies:
  defaultPolicyMode: monitor
  podSecurity: { enabled: true, settings: { level: baseline } }
  allowedImages: { enabled: true, settings: { tags: { deny: [latest] } } }
  containerResources:
    enabled: true
    settings:
      cpu: { requireRequest: true }
      memory: { requireRequest: true, requireLimit: true }
  probes: { enabled: true, settings: { require: [readiness] } }
  services: { enabled: true }
  riskyRbac: { enabled: true }
  ingress: { enabled: true, settings: { requireTls: true } }
auditScanner:
  serviceAccountName: audit-scanner
  shards: 1
  cronJob:
    schedule: "*/60 * * * *"
    failedJobsHistoryLimit: 5
    successfulJobsHistoryLimit: 3
    activeDeadlineSeconds: 10800
  containerRestartPolicy: Never
  logLevel: info
  parallelNamespaces: 1
  parallelResources: 100
  parallelPolicies: 5
  pageSize: 500
telemetry:
  mode: sidecar
  sidecar: { metrics: { port: 8080 }, tracing: {} }
  custom: {}
serviceMonitor: { interval: 30s }
prometheusRule: { maxAuditAge: 25h }
grafanaDashboard: { labels: { grafana_dashboard: "1" } }
networkPolicy: {}
gatekeeper: { namespace: gatekeeper-system, failurePolicy: Ignore }
