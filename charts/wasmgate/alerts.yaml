# Prometheus rules. templates/telemetry/prometheus-rule.yaml fills in the @WORDS@, which leaves the
# double braces to Prometheus. docs/reference/runbooks.md has a section for each alert.
- alert: WasmgatePermissionMissing
  expr: max by (namespace, service, group, resource, verb) (wasmgate_permission_missing{@OURS@}) == 1
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: Wasmgate has lost a permission.
    description: '{{ $labels.service }} may not {{ $labels.verb }} {{ $labels.resource }} in the API group "{{ $labels.group }}".'

- alert: WasmgateNoReadyReplica
  expr: |
    max by (namespace, policy_server) (wasmgate_policy_server_ready_replicas{@OURS@}) == 0
    and on (policy_server) wasmgate_policy_ready{@OURS@}
  for: 3m
  labels: {severity: critical}
  annotations:
    summary: A policy server has policies and no ready replica.
    description: Each policy of {{ $labels.policy_server }} now refuses everything it matches, or checks nothing.@GATEKEEPER@

# These two metrics are the API server's own.
- alert: WasmgateWebhookCallsFailing
  expr: |
    sum by (name) (rate(apiserver_admission_webhook_rejection_count{name=~".+[.]kubewarden[.]admission", error_type="calling_webhook_error"}[5m])) > 0
    or
    sum by (name) (rate(apiserver_admission_webhook_fail_open_count{name=~".+[.]kubewarden[.]admission"}[5m])) > 0
  for: 6m
  labels: {severity: critical}
  annotations:
    summary: The API server gets no answer from a policy server.
    description: Calls to the webhook {{ $labels.name }} keep failing.@GATEKEEPER@

- alert: WasmgateHandshakesFailing
  expr: sum by (namespace, service) (rate(wasmgate_tls_handshake_failures_total{@OURS@}[5m])) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: TLS handshakes with a policy server keep failing.
    description: A client does not trust the certificate of {{ $labels.service }}, or the server does not trust the client's.

- alert: WasmgateCertificateExpiring
  expr: min by (namespace, service) (wasmgate_certificate_expiry_timestamp_seconds{@OURS@}) - time() < @RENEWAL_OVERDUE@
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: A certificate should have been renewed by now.
    description: A certificate of {{ $labels.service }} has {{ $value | humanizeDuration }} left.

- alert: WasmgateControllerDown
  expr: absent(wasmgate_controller_leader{@OURS@} == 1)
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: No Wasmgate controller is leading.
    description: Policies are still enforced, but no change takes effect, no certificate is renewed and most alerts are blind.

# The second metric is from kube-state-metrics.
- alert: WasmgateRivalController
  expr: |
    sum(wasmgate_controller_leader) > 1
    or
    count(time() - kube_lease_renew_time{lease="a4ddbf36.kubewarden.io"} < 120)
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: Two controllers manage the same policies.
    description: Kubewarden's controller, or a second Wasmgate, is running. Each undoes the other's webhooks.

- alert: WasmgateScrapeFailing
  expr: up{@OURS@, service=~"policy-server-.+|@CONTROLLER_SERVICE@"} == 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: Prometheus cannot scrape a Wasmgate pod.
    description: '{{ $labels.pod }} gives no metrics, so its alerts cannot fire.'

- alert: WasmgatePolicyNotReady
  expr: |
    max by (namespace, policy_server, name) (wasmgate_policy_ready{@OURS@}) == 0
    unless on (name) wasmgate_policy_suspended{@OURS@} == 1
    unless on (policy_server) wasmgate_policy_server_ready_replicas{@OURS@} == 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: A policy is not enforced as written.
    description: The latest generation of {{ $labels.name }} is not in force.

- alert: WasmgatePolicyFailing
  expr: sum by (namespace, policy_name, cause, admitted) (rate(wasmgate_policy_failures_total{@OURS@}[5m])) > 0
  for: 6m
  labels: {severity: warning}
  annotations:
    summary: A policy keeps giving no verdict.
    description: '{{ $labels.policy_name }} fails ({{ $labels.cause }}), and those requests are {{ if eq $labels.admitted "true" }}admitted unchecked{{ else }}refused{{ end }}.'

- alert: WasmgateReplicasDisagree
  expr: |
    max by (namespace, service) (wasmgate_configuration_checksum{@OURS@})
    != min by (namespace, service) (wasmgate_configuration_checksum{@OURS@})
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: Replicas of one server differ.
    description: The replicas of {{ $labels.service }} do not enforce the same policies.

- alert: WasmgateReloadFailed
  expr: wasmgate_reload_ok{@OURS@} == 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: A replica cannot use its new files.
    description: '{{ $labels.pod }} keeps its last good {{ $labels.source }} files.'

- alert: WasmgateOverloaded
  expr: sum by (namespace, service) (rate(wasmgate_requests_shed_total{@OURS@}[5m])) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: A policy server is turning work away.
    description: '{{ $labels.service }} has no room for {{ $value | humanize }} requests a second.'

# The servers know of a suspension too, which keeps it in sight while the controller is down.
- alert: WasmgatePolicySuspended
  expr: |
    max by (namespace, name) (wasmgate_policy_suspended{@OURS@}) == 1
    or
    max by (namespace, name) (label_replace(wasmgate_suspension_end_timestamp_seconds{@OURS@} > time(), "name", "$1", "policy_name", "(.+)"))
  labels: {severity: warning}
  annotations:
    summary: Enforcement is suspended.
    description: '{{ if eq $labels.name "*" }}No policy is{{ else }}{{ $labels.name }} is not{{ end }} being enforced.'

- alert: WasmgateExceptionExpiring
  expr: min by (namespace, name) (wasmgate_exception_expiry_timestamp_seconds{@OURS@}) - time() > 0 < 3 * 86400 unless min by (namespace, name) (wasmgate_exception_needed{@OURS@}) == 0
  labels: {severity: warning}
  annotations:
    summary: A policy exception that is in use is about to expire.
    description: What {{ $labels.name }} covers will be refused in {{ $value | humanizeDuration }}.

- alert: WasmgateNextPodRefused
  expr: max by (namespace, name) (wasmgate_exception_next_pod_refused{@OURS@} or wasmgate_policy_refuses_workloads{@OURS@}) == 1
  for: 2m
  labels: {severity: warning}
  annotations:
    summary: A running workload could not replace its Pods.
    description: The status of the exception or policy {{ $labels.name }} names the workload.

# The series is absent while an audit runs, which must not end the alert.
- alert: WasmgateAuditIncomplete
  expr: last_over_time(min by (namespace) (wasmgate_audit_complete{@OURS@})[3h:1m]) == 0
  labels: {severity: warning}
  annotations:
    summary: The last audit was incomplete.
    description: Some objects were not checked, so the reports may be out of date.

- alert: WasmgateAuditStale
  expr: time() - max by (namespace) (wasmgate_audit_started_timestamp_seconds{@OURS@}) > @MAX_AUDIT_AGE@
  labels: {severity: warning}
  annotations:
    summary: Audits have stopped.
    description: The last one started {{ $value | humanizeDuration }} ago.

- alert: WasmgateAuditNeverFinishes
  expr: absent(wasmgate_audit_complete{@OURS@})
  for: "@MAX_AUDIT_AGE@s"
  labels: {severity: warning}
  annotations:
    summary: No audit finishes.
    description: None has ever started, or each is killed before its end.

- alert: WasmgateDecisionsDropped
  expr: sum by (namespace, service) (increase(wasmgate_decisions_dropped_total{@OURS@}[10m])) > 0
  labels: {severity: warning}
  annotations:
    summary: The decision log has gaps.
    description: '{{ $labels.service }} dropped about {{ $value | humanize }} records in ten minutes.'
