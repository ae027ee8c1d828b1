rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods, pods/ephemeralcontainers, replicationcontrollers]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [jobs, cronjobs]
    operations: [CREATE, UPDATE]
mutating: true
hostCapabilities: [oci/v1/verify_attestations, oci/v2/verify]
annotations:
  io.kubewarden.policy.title: verify-images
  io.kubewarden.policy.description: Admits only images with valid Sigstore signatures and attestations, and can pin the verified digest.
  io.kubewarden.policy.severity: high
  io.kubewarden.policy.category: Supply chain
  dev.wasmgate.policy.reinvocation: IfNeeded
  io.kubewarden.policy.license: Apache-2.0
  io.kubewarden.policy.usage: |
    ```yaml
    settings:
      signatures:
        - image: ghcr.io/example/*
          githubActions: {owner: example}
        - image: registry.example.com/*
          keyless:
            - {issuer: "https://accounts.example.com", subject: release@example.com}
          annotations: {env: prod}
        - image: ghcr.io/example/*
          githubActions: {owner: example}
          predicateType: https://slsa.dev/provenance/v1
          conditions:
            - expression: predicate.buildDefinition.externalParameters.workflow.ref == 'refs/heads/main'
              message: must be built from main
    ```

    The settings extend those of Kubewarden's `verify-image-signatures`. [Verifying images](../../guides/verify-images.md) is the guide. Each entry of `signatures` has
    one of `pubKeys`, `keyless`, `keylessPrefix`, `githubActions` and `certificates`, and an image must
    satisfy every entry that it matches. An image that matches none is admitted with no registry
    call. Init containers, `kubectl debug` containers and image volumes are covered.

    Patterns are those of [`allowed-images`](allowed-images.md). So that Kubewarden's settings verify no
    less here, a `*` in the repository also runs on into the tag: `ghcr.io/example/*-prod` covers
    `ghcr.io/example/app:1-prod`.

    Digests are pinned on Pods only, never on a workload's template. For a multi-platform image the
    index is verified and pinned. Pinning needs a mutating policy; with `modifyImagesWithDigest: false`
    the policy can be a validating one, which sees each Pod after all mutations.

    The checks are `signature` and `attestation`. An update of a Pod is judged only on the images that it changes, and a
    rollout on all of its template's. A registry that is down never blocks scaling or deletion.

    | The denial says | Meaning |
    |---|---|
    | `no signature` | The registry has no signature for the image |
    | `no attestation` | It has none of that type for this digest |
    | `signed by someone else` | It has some, and none by the entry's signer |
    | `condition not met` | The signer's attestations do not say what they must |
    | `registry unreachable` | The server could not reach the registry |
    | `not authorised` | The registry refused the credentials, or there are none |
