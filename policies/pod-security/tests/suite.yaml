policy:
  module: builtin://pod-security
  settings: {level: restricted}
tests:
  - name: admits a Pod that meets the restricted level
    object: &good
      apiVersion: v1
      kind: Pod
      metadata: {name: web}
      spec: &spec
        securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
        containers:
          - name: app
            image: app
            securityContext: &locked {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    expect: {allowed: true, mutated: false}
  - name: reports every violation with its field and check
    object: &bad
      <<: *good
      spec: &loose
        hostPID: true
        containers: [{name: app, image: app, securityContext: {privileged: true}}]
    expect:
      allowed: false
      message:
        - "spec.hostPID: must not be true (hostNamespaces)"
        - "spec.containers[0].securityContext.privileged: must not be true in container 'app' (privileged)"
        - (runAsNonRoot)
        - (allowPrivilegeEscalation)
        - (capabilities_restricted)
        - (seccompProfile_restricted)
  - name: exempt checks are left out
    settings: {level: baseline, exemptChecks: [hostNamespaces, privileged]}
    object: *bad
    expect: {allowed: true}
  - name: exempting restricted volumes does not admit a host path
    settings: {level: restricted, exemptChecks: [restrictedVolumes]}
    object: &mounted
      <<: *good
      spec: {<<: *spec, volumes: [{name: root, hostPath: {path: /}}]}
    expect: {allowed: false, message: (hostPathVolumes)}
  - name: exempting the check that a message names is enough
    settings: {level: restricted, exemptChecks: [hostPathVolumes]}
    object: *mounted
    expect: {allowed: true}
  - name: checks a workload's template
    object:
      apiVersion: batch/v1
      kind: CronJob
      metadata: {name: nightly}
      spec: {jobTemplate: {spec: {template: {spec: *loose}}}}
    expect: {allowed: false, message: spec.jobTemplate.spec.template.spec.hostPID}
  - name: refuses a privileged debug container
    subResource: ephemeralcontainers
    oldObject: *good
    object:
      <<: *good
      spec: {<<: *spec, ephemeralContainers: [{name: debug, image: d, securityContext: {privileged: true}}]}
    expect: {allowed: false, message: "spec.ephemeralContainers[0].securityContext.privileged"}
  - name: refuses to start a container in an old Pod that breaks the standard
    subResource: ephemeralcontainers
    oldObject: *mounted
    object:
      <<: *good
      spec:
        <<: *spec
        volumes: [{name: root, hostPath: {path: /}}]
        ephemeralContainers: [{name: debug, image: d, securityContext: *locked}]
    expect: {allowed: false, message: (hostPathVolumes)}
  - name: an old Pod can lose its finalizer
    oldObject:
      <<: *bad
      metadata: {name: web, finalizers: [example.com/hold]}
    object: *bad
    expect: {allowed: true}
  - name: an old Pod can be deleted
    oldObject: *bad
    expect: {allowed: true}
  - name: refuses a version from before the standard
    settings: {version: v1.22}
    expect: {settingsError: "version: expected `latest` or a version from `v1.23` on"}
  - name: refuses an unknown check
    settings: {exemptChecks: [hostPort]}
    expect: {settingsError: unknown variant `hostPort`}
  - name: refuses an unknown setting
    settings: {levle: restricted}
    expect: {settingsError: unknown field `levle`}
