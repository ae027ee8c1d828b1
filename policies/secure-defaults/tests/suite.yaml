policy:
  module: builtin://secure-defaults
tests:
  - name: fills in what is unset and keeps fields it does not know
    object: &bare
      apiVersion: v1
      kind: Pod
      metadata: {name: web, namespace: shop}
      spec: {fromTheFuture: [1], containers: [{name: a, image: a}]}
    expect:
      object: &secured
        <<: *bare
        spec:
          fromTheFuture: [1]
          containers:
            - name: a
              image: a
              securityContext: &secure
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
  - name: a second run changes nothing
    object: *secured
    expect: {allowed: true, mutated: false}
  - name: never overrides or contradicts the Pod
    object:
      <<: *bare
      spec:
        securityContext: {runAsUser: 0, seccompProfile: {type: Unconfined}}
        containers:
          - {name: a, image: a, securityContext: {privileged: true}}
          - {name: b, image: b, securityContext: {capabilities: {add: [SYS_ADMIN], drop: [NET_RAW]}}}
    expect: {allowed: true, mutated: false}
  - name: sets nothing on Windows that only Linux has
    settings: {runAsNonRoot: false, readOnlyRootFilesystem: true}
    object:
      <<: *bare
      spec: {os: {name: windows}, containers: [{name: a, image: a}]}
    expect: {allowed: true, mutated: false}
  - name: changes only the new debug container of a running Pod
    subResource: ephemeralcontainers
    oldObject:
      <<: *bare
      spec: {containers: [{name: a, image: a}], ephemeralContainers: [{name: old, image: d}]}
    object:
      <<: *bare
      spec: {containers: [{name: a, image: a}], ephemeralContainers: [{name: old, image: d}, {name: new, image: d}]}
    expect:
      object:
        <<: *bare
        spec:
          containers: [{name: a, image: a}]
          ephemeralContainers: [{name: old, image: d}, {name: new, image: d, securityContext: *secure}]
  - name: each default has its own switch
    settings: {runAsNonRoot: false, noPrivilegeEscalation: false, dropCapabilities: false, seccomp: false, readOnlyRootFilesystem: true}
    object: *bare
    expect:
      object:
        <<: *bare
        spec: {fromTheFuture: [1], containers: [{name: a, image: a, securityContext: {readOnlyRootFilesystem: true}}]}
  - name: leaves templates alone
    object:
      apiVersion: apps/v1
      kind: ReplicaSet
      metadata: {name: web}
      spec: {template: {spec: {containers: [{name: a, image: a}]}}}
    expect: {allowed: true, mutated: false}
  - name: refuses an unknown setting
    settings: {nonRoot: true}
    expect: {settingsError: unknown field `nonRoot`}
