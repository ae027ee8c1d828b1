rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE]
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods/ephemeralcontainers]
    operations: [UPDATE]
mutating: true
backgroundAudit: false
annotations:
  io.kubewarden.policy.title: secure-defaults
  io.kubewarden.policy.description: Fills in the security settings that the restricted level asks for, where a Pod leaves them unset.
  io.kubewarden.policy.severity: medium
  io.kubewarden.policy.category: Pod security
  dev.wasmgate.policy.reinvocation: IfNeeded
  io.kubewarden.policy.license: Apache-2.0
  io.kubewarden.policy.usage: |
    ```yaml
    settings:
      runAsNonRoot: false
      readOnlyRootFilesystem: true
    ```

    The policy changes containers as they are added to a Pod, `kubectl debug` containers included. It
    never overrides a value and never refuses a Pod: pair it with `pod-security` for that. Running it
    twice changes nothing more, so give it `reinvocationPolicy: IfNeeded` to reach injected sidecars.

    It skips what would contradict the Pod: everything on a privileged container, `runAsNonRoot`
    where the user is 0, `allowPrivilegeEscalation` with `SYS_ADMIN`, and Linux settings on Windows.
    With `runAsNonRoot`, an image that runs as root no longer starts unless the Pod sets `runAsUser`.
