# Signatures need a registry: src/tests.rs has a fake one, and the registry scenarios a real one.
policy:
  module: builtin://verify-images
  settings:
    signatures:
      - {image: registry.invalid/*, githubActions: {owner: example}}
tests:
  - name: admits an image that matches no pattern
    object:
      apiVersion: v1
      kind: Pod
      metadata: {name: web}
      spec: {containers: [{name: a, image: nginx}]}
    expect: {allowed: true, mutated: false}
  - name: an update that changes no image needs no registry
    oldObject: &old
      apiVersion: v1
      kind: Pod
      metadata: {name: web}
      spec: {containers: [{name: a, image: "registry.invalid/app:1"}]}
    object: *old
    expect: {allowed: true, mutated: false}
  - name: refuses an empty list
    settings: {signatures: []}
    expect: {settingsError: must not be empty}
  - name: refuses an entry with no signer
    settings: {signatures: [{image: "*"}]}
    expect: {settingsError: "signatures[0]: set exactly one of"}
  - name: refuses an entry with no keys
    settings: {signatures: [{image: "*", pubKeys: []}]}
    expect: {settingsError: pubKeys must not be empty}
  - name: refuses a key that is not PEM
    settings: {signatures: [{image: "*", pubKeys: [cosign.pub]}]}
    expect: {settingsError: "pubKeys[0] is not PEM text"}
  - name: refuses conditions with no type of attestation
    settings: {signatures: [{image: "*", githubActions: {owner: example}, conditions: [{expression: "true"}]}]}
    expect: {settingsError: "predicateType: is needed"}
  - name: refuses a condition that does not compile
    settings: {signatures: [{image: "*", githubActions: {owner: example}, predicateType: vuln, conditions: [{expression: payload.ok}]}]}
    expect: {settingsError: "conditions[0].expression"}
  - name: refuses an unknown setting
    settings: {signatures: [{image: "*", publicKeys: []}]}
    expect: {settingsError: unknown field `publicKeys`}
  - name: refuses a pattern that would verify nothing
    settings: {signatures: [{image: ghcr.io/Example/*, githubActions: {owner: example}}]}
    expect: {settingsError: write ghcr.io/example/*}
