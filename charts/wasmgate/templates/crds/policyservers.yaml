# Generated from crates/dialects. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: wasmgate
    app.kubernetes.io/part-of: kubewarden
  name: policyservers.policies.kubewarden.io
spec:
  group: policies.kubewarden.io
  names:
    kind: PolicyServer
    listKind: PolicyServerList
    plural: policyservers
    shortNames:
    - ps
    singular: policyserver
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Replicas
      type: string
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A set of pods that run policies.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              affinity:
                description: Where the pods may run.
                properties:
                  nodeAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            preference:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        properties:
                          nodeSelectorTerms:
                            items:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              annotations:
                additionalProperties:
                  type: string
                description: Annotations for the Deployment and its pods.
                type: object
              env:
                description: Variables for the container. They override the controller's.
                items:
                  properties:
                    name:
                      type: string
                    value:
                      type: string
                    valueFrom:
                      properties:
                        configMapKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          properties:
                            apiVersion:
                              type: string
                            fieldPath:
                              type: string
                          required:
                          - fieldPath
                          type: object
                        resourceFieldRef:
                          properties:
                            containerName:
                              type: string
                            divisor:
                              x-kubernetes-int-or-string: true
                            resource:
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                type: array
              image:
                description: >-
                  The container image. Wasmgate's own is used if this is unset or names
                  Kubewarden's policy-server.
                type: string
              imagePullSecret:
                description: >-
                  A kubernetes.io/dockerconfigjson Secret with the credentials for pulling policy
                  modules.
                type: string
              insecureSources:
                description: Registries that may be reached without trusted TLS.
                items:
                  type: string
                type: array
              labels:
                additionalProperties:
                  type: string
                description: Labels for the Deployment and its pods. The controller's own take priority.
                type: object
              limits:
                additionalProperties:
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The container's resource limits.
                type: object
              maxUnavailable:
                description: Creates a PodDisruptionBudget with this maximum.
                x-kubernetes-int-or-string: true
              metricsPort:
                description: The Service's port for metrics; 8080 if unset.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              minAvailable:
                description: Creates a PodDisruptionBudget with this minimum.
                x-kubernetes-int-or-string: true
              namespacedPoliciesCapabilities:
                description: >-
                  The host calls open to namespaced policies. Unset means those that stay inside
                  the server, and an empty list none.
                items:
                  enum:
                  - "*"
                  - crypto/*
                  - crypto/v1/*
                  - crypto/v1/is_certificate_trusted
                  - kubernetes/*
                  - kubernetes/can_i
                  - kubernetes/get_resource
                  - kubernetes/list_resources_all
                  - kubernetes/list_resources_by_namespace
                  - net/*
                  - net/v1/*
                  - net/v1/dns_lookup_host
                  - oci/*
                  - oci/v1/*
                  - oci/v1/manifest_digest
                  - oci/v1/oci_manifest
                  - oci/v1/oci_manifest_config
                  - oci/v1/verify
                  - oci/v1/verify_attestations
                  - oci/v2/*
                  - oci/v2/verify
                  type: string
                type: array
              namespacedPoliciesFrom:
                description: >-
                  The namespaces whose policies may use this server, or *. Unset means all for
                  the server named default, and none for any other.
                items:
                  pattern: ^(\*|[-a-z0-9]+)$
                  type: string
                type: array
              namespacedPoliciesModules:
                description: "The modules open to namespaced policies: addresses, which may end in /* or :*. Unset means the built-ins and Kubewarden's official policies."
                items:
                  pattern: ^([^*]+|([^*]*[/:])?\*)$
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels of the nodes on which the pods may run.
                type: object
              priorityClassName:
                description: The pods' priority class.
                type: string
              readinessProbePort:
                description: The pods' port for probes and metrics; 8081 if unset.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              registryCredentials:
                description: Further credentials, for modules and for the images that policies look at.
                properties:
                  helpers:
                    additionalProperties:
                      type: string
                    description: >-
                      The Docker credential helper of each registry, by the NAME in
                      docker-credential-NAME.
                    type: object
                  installer:
                    description: >-
                      An init container that copies those programs to /credential-programs, in place
                      of a volume.
                    properties:
                      command:
                        items:
                          type: string
                        type: array
                      image:
                        type: string
                    required:
                    - image
                    - command
                    type: object
                  podPullSecretsFrom:
                    description: >-
                      The namespaces, or *, whose Pods' own pull Secrets are used. The service
                      account must be allowed to get Secrets and ServiceAccounts there.
                    items:
                      type: string
                    type: array
                  programs:
                    description: >-
                      The source of a volume that holds the providers' and helpers' programs, such as
                      an image or a hostPath.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  providers:
                    description: Credential providers, as in the kubelet's CredentialProviderConfig.
                    items:
                      properties:
                        apiVersion:
                          type: string
                        args:
                          items:
                            type: string
                          type: array
                        defaultCacheDuration:
                          pattern: ^([0-9]+h)?([0-9]+m)?[0-9]+s$|^([0-9]+h)?[0-9]+m$|^[0-9]+h$
                          type: string
                        env:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                            required:
                            - name
                            - value
                            type: object
                          type: array
                        matchImages:
                          items:
                            type: string
                          type: array
                        name:
                          pattern: ^[^/]+$
                          type: string
                      required:
                      - name
                      - apiVersion
                      - matchImages
                      - defaultCacheDuration
                      type: object
                    type: array
                  secrets:
                    description: Pull Secrets in the server's namespace.
                    items:
                      type: string
                    type: array
                type: object
              replicas:
                default: 1
                description: The number of pods.
                format: int32
                minimum: 0
                type: integer
              requests:
                additionalProperties:
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The container's resource requests.
                type: object
              securityContexts:
                description: Each one replaces the restricted default as a whole.
                properties:
                  container:
                    properties:
                      allowPrivilegeEscalation:
                        type: boolean
                      appArmorProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      capabilities:
                        properties:
                          add:
                            items:
                              type: string
                            type: array
                          drop:
                            items:
                              type: string
                            type: array
                        type: object
                      privileged:
                        type: boolean
                      procMount:
                        type: string
                      readOnlyRootFilesystem:
                        type: boolean
                      runAsGroup:
                        format: int64
                        type: integer
                      runAsNonRoot:
                        type: boolean
                      runAsUser:
                        format: int64
                        type: integer
                      seLinuxOptions:
                        properties:
                          level:
                            type: string
                          role:
                            type: string
                          type:
                            type: string
                          user:
                            type: string
                        type: object
                      seccompProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      windowsOptions:
                        properties:
                          gmsaCredentialSpec:
                            type: string
                          gmsaCredentialSpecName:
                            type: string
                          hostProcess:
                            type: boolean
                          runAsUserName:
                            type: string
                        type: object
                    type: object
                  pod:
                    properties:
                      appArmorProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      fsGroup:
                        format: int64
                        type: integer
                      fsGroupChangePolicy:
                        type: string
                      runAsGroup:
                        format: int64
                        type: integer
                      runAsNonRoot:
                        type: boolean
                      runAsUser:
                        format: int64
                        type: integer
                      seLinuxChangePolicy:
                        type: string
                      seLinuxOptions:
                        properties:
                          level:
                            type: string
                          role:
                            type: string
                          type:
                            type: string
                          user:
                            type: string
                        type: object
                      seccompProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      supplementalGroups:
                        items:
                          format: int64
                          type: integer
                        type: array
                      supplementalGroupsPolicy:
                        type: string
                      sysctls:
                        items:
                          properties:
                            name:
                              type: string
                            value:
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                      windowsOptions:
                        properties:
                          gmsaCredentialSpec:
                            type: string
                          gmsaCredentialSpecName:
                            type: string
                          hostProcess:
                            type: boolean
                          runAsUserName:
                            type: string
                        type: object
                    type: object
                type: object
              serviceAccountName:
                description: The identity with which policies read the cluster.
                type: string
              sigstoreTrustConfig:
                description: A ConfigMap whose key sigstore-trust-config holds a Sigstore ClientTrustConfig.
                type: string
              sourceAuthorities:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: Further certificate authorities for each registry, as PEM.
                type: object
              tolerations:
                description: The taints that the pods tolerate.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                type: array
              topologySpreadConstraints:
                description: >-
                  How the pods are spread. Unset means over nodes and zones where that is
                  possible.
                items:
                  properties:
                    labelSelector:
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                    matchLabelKeys:
                      items:
                        type: string
                      type: array
                    maxSkew:
                      format: int32
                      type: integer
                    minDomains:
                      format: int32
                      type: integer
                    nodeAffinityPolicy:
                      type: string
                    nodeTaintsPolicy:
                      type: string
                    topologyKey:
                      type: string
                    whenUnsatisfiable:
                      type: string
                  required:
                  - maxSkew
                  - topologyKey
                  - whenUnsatisfiable
                  type: object
                type: array
              verificationConfig:
                description: A ConfigMap whose key verification-config says who must have signed each module.
                type: string
              webhookPort:
                description: The pods' TLS port; 8443 if unset.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
            type: object
            x-kubernetes-validations:
            - message: set minAvailable or maxUnavailable, not both
              rule: "!(has(self.minAvailable) && has(self.maxUnavailable))"
            - message: webhookPort (8443 if unset) and readinessProbePort (8081 if unset) must differ
              rule: self.?webhookPort.orValue(8443) != self.?readinessProbePort.orValue(8081)
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                type: integer
              products:
                description: >-
                  The other products whose policies this server runs. The chart's values choose
                  them.
                properties:
                  gatekeeper:
                    description: How Gatekeeper's policies are run.
                    properties:
                      connectOperations:
                        description: Whether they see connections, such as exec.
                        type: boolean
                      deleteOperations:
                        description: Whether constraints see deletions.
                        type: boolean
                      failurePolicy:
                        description: Ignore or Fail.
                        type: string
                      mode:
                        description: observe or enforce.
                        type: string
                      namespace:
                        description: The namespace of its Config, which no constraint sees at admission.
                        type: string
                    type: object
                  kyverno:
                    description: How Kyverno's policies are run.
                    properties:
                      apiVersion:
                        description: The version at which its resources are read.
                        type: string
                      exceptionNamespace:
                        description: The namespace whose PolicyExceptions count, or *. Empty for none.
                        type: string
                      mode:
                        description: observe or enforce.
                        type: string
                    type: object
                type: object
              readyReplicas:
                description: The number of pods that take traffic.
                format: int32
                type: integer
              replicas:
                description: The number of pods.
                format: int32
                type: integer
              selector:
                description: The label selector of the pods, for autoscalers.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            the name becomes part of a Service's name, so it may have 49 characters and no
            dots
          optionalOldSelf: true
          rule: >-
            oldSelf.hasValue() || (size(self.metadata.name) <= 49 &&
            !self.metadata.name.contains('.'))
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Replicas
      type: string
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    deprecated: true
    deprecationWarning: policies.kubewarden.io/v1alpha2 is deprecated; use policies.kubewarden.io/v1
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: A set of pods that run policies.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              affinity:
                description: Where the pods may run.
                properties:
                  nodeAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            preference:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        properties:
                          nodeSelectorTerms:
                            items:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              annotations:
                additionalProperties:
                  type: string
                description: Annotations for the Deployment and its pods.
                type: object
              env:
                description: Variables for the container. They override the controller's.
                items:
                  properties:
                    name:
                      type: string
                    value:
                      type: string
                    valueFrom:
                      properties:
                        configMapKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          properties:
                            apiVersion:
                              type: string
                            fieldPath:
                              type: string
                          required:
                          - fieldPath
                          type: object
                        resourceFieldRef:
                          properties:
                            containerName:
                              type: string
                            divisor:
                              x-kubernetes-int-or-string: true
                            resource:
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                type: array
              image:
                description: >-
                  The container image. Wasmgate's own is used if this is unset or names
                  Kubewarden's policy-server.
                type: string
              imagePullSecret:
                description: >-
                  A kubernetes.io/dockerconfigjson Secret with the credentials for pulling policy
                  modules.
                type: string
              insecureSources:
                description: Registries that may be reached without trusted TLS.
                items:
                  type: string
                type: array
              labels:
                additionalProperties:
                  type: string
                description: Labels for the Deployment and its pods. The controller's own take priority.
                type: object
              limits:
                additionalProperties:
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The container's resource limits.
                type: object
              maxUnavailable:
                description: Creates a PodDisruptionBudget with this maximum.
                x-kubernetes-int-or-string: true
              metricsPort:
                description: The Service's port for metrics; 8080 if unset.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              minAvailable:
                description: Creates a PodDisruptionBudget with this minimum.
                x-kubernetes-int-or-string: true
              namespacedPoliciesCapabilities:
                description: >-
                  The host calls open to namespaced policies. Unset means those that stay inside
                  the server, and an empty list none.
                items:
                  enum:
                  - "*"
                  - crypto/*
                  - crypto/v1/*
                  - crypto/v1/is_certificate_trusted
                  - kubernetes/*
                  - kubernetes/can_i
                  - kubernetes/get_resource
                  - kubernetes/list_resources_all
                  - kubernetes/list_resources_by_namespace
                  - net/*
                  - net/v1/*
                  - net/v1/dns_lookup_host
                  - oci/*
                  - oci/v1/*
                  - oci/v1/manifest_digest
                  - oci/v1/oci_manifest
                  - oci/v1/oci_manifest_config
                  - oci/v1/verify
                  - oci/v1/verify_attestations
                  - oci/v2/*
                  - oci/v2/verify
                  type: string
                type: array
              namespacedPoliciesFrom:
                description: >-
                  The namespaces whose policies may use this server, or *. Unset means all for
                  the server named default, and none for any other.
                items:
                  pattern: ^(\*|[-a-z0-9]+)$
                  type: string
                type: array
              namespacedPoliciesModules:
                description: "The modules open to namespaced policies: addresses, which may end in /* or :*. Unset means the built-ins and Kubewarden's official policies."
                items:
                  pattern: ^([^*]+|([^*]*[/:])?\*)$
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels of the nodes on which the pods may run.
                type: object
              priorityClassName:
                description: The pods' priority class.
                type: string
              readinessProbePort:
                description: The pods' port for probes and metrics; 8081 if unset.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              registryCredentials:
                description: Further credentials, for modules and for the images that policies look at.
                properties:
                  helpers:
                    additionalProperties:
                      type: string
                    description: >-
                      The Docker credential helper of each registry, by the NAME in
                      docker-credential-NAME.
                    type: object
                  installer:
                    description: >-
                      An init container that copies those programs to /credential-programs, in place
                      of a volume.
                    properties:
                      command:
                        items:
                          type: string
                        type: array
                      image:
                        type: string
                    required:
                    - image
                    - command
                    type: object
                  podPullSecretsFrom:
                    description: >-
                      The namespaces, or *, whose Pods' own pull Secrets are used. The service
                      account must be allowed to get Secrets and ServiceAccounts there.
                    items:
                      type: string
                    type: array
                  programs:
                    description: >-
                      The source of a volume that holds the providers' and helpers' programs, such as
                      an image or a hostPath.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  providers:
                    description: Credential providers, as in the kubelet's CredentialProviderConfig.
                    items:
                      properties:
                        apiVersion:
                          type: string
                        args:
                          items:
                            type: string
                          type: array
                        defaultCacheDuration:
                          pattern: ^([0-9]+h)?([0-9]+m)?[0-9]+s$|^([0-9]+h)?[0-9]+m$|^[0-9]+h$
                          type: string
                        env:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                            required:
                            - name
                            - value
                            type: object
                          type: array
                        matchImages:
                          items:
                            type: string
                          type: array
                        name:
                          pattern: ^[^/]+$
                          type: string
                      required:
                      - name
                      - apiVersion
                      - matchImages
                      - defaultCacheDuration
                      type: object
                    type: array
                  secrets:
                    description: Pull Secrets in the server's namespace.
                    items:
                      type: string
                    type: array
                type: object
              replicas:
                default: 1
                description: The number of pods.
                format: int32
                minimum: 0
                type: integer
              requests:
                additionalProperties:
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The container's resource requests.
                type: object
              securityContexts:
                description: Each one replaces the restricted default as a whole.
                properties:
                  container:
                    properties:
                      allowPrivilegeEscalation:
                        type: boolean
                      appArmorProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      capabilities:
                        properties:
                          add:
                            items:
                              type: string
                            type: array
                          drop:
                            items:
                              type: string
                            type: array
                        type: object
                      privileged:
                        type: boolean
                      procMount:
                        type: string
                      readOnlyRootFilesystem:
                        type: boolean
                      runAsGroup:
                        format: int64
                        type: integer
                      runAsNonRoot:
                        type: boolean
                      runAsUser:
                        format: int64
                        type: integer
                      seLinuxOptions:
                        properties:
                          level:
                            type: string
                          role:
                            type: string
                          type:
                            type: string
                          user:
                            type: string
                        type: object
                      seccompProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      windowsOptions:
                        properties:
                          gmsaCredentialSpec:
                            type: string
                          gmsaCredentialSpecName:
                            type: string
                          hostProcess:
                            type: boolean
                          runAsUserName:
                            type: string
                        type: object
                    type: object
                  pod:
                    properties:
                      appArmorProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      fsGroup:
                        format: int64
                        type: integer
                      fsGroupChangePolicy:
                        type: string
                      runAsGroup:
                        format: int64
                        type: integer
                      runAsNonRoot:
                        type: boolean
                      runAsUser:
                        format: int64
                        type: integer
                      seLinuxChangePolicy:
                        type: string
                      seLinuxOptions:
                        properties:
                          level:
                            type: string
                          role:
                            type: string
                          type:
                            type: string
                          user:
                            type: string
                        type: object
                      seccompProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      supplementalGroups:
                        items:
                          format: int64
                          type: integer
                        type: array
                      supplementalGroupsPolicy:
                        type: string
                      sysctls:
                        items:
                          properties:
                            name:
                              type: string
                            value:
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                      windowsOptions:
                        properties:
                          gmsaCredentialSpec:
                            type: string
                          gmsaCredentialSpecName:
                            type: string
                          hostProcess:
                            type: boolean
                          runAsUserName:
                            type: string
                        type: object
                    type: object
                type: object
              serviceAccountName:
                description: The identity with which policies read the cluster.
                type: string
              sigstoreTrustConfig:
                description: A ConfigMap whose key sigstore-trust-config holds a Sigstore ClientTrustConfig.
                type: string
              sourceAuthorities:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: Further certificate authorities for each registry, as PEM.
                type: object
              tolerations:
                description: The taints that the pods tolerate.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                type: array
              topologySpreadConstraints:
                description: >-
                  How the pods are spread. Unset means over nodes and zones where that is
                  possible.
                items:
                  properties:
                    labelSelector:
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                    matchLabelKeys:
                      items:
                        type: string
                      type: array
                    maxSkew:
                      format: int32
                      type: integer
                    minDomains:
                      format: int32
                      type: integer
                    nodeAffinityPolicy:
                      type: string
                    nodeTaintsPolicy:
                      type: string
                    topologyKey:
                      type: string
                    whenUnsatisfiable:
                      type: string
                  required:
                  - maxSkew
                  - topologyKey
                  - whenUnsatisfiable
                  type: object
                type: array
              verificationConfig:
                description: A ConfigMap whose key verification-config says who must have signed each module.
                type: string
              webhookPort:
                description: The pods' TLS port; 8443 if unset.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
            type: object
            x-kubernetes-validations:
            - message: set minAvailable or maxUnavailable, not both
              rule: "!(has(self.minAvailable) && has(self.maxUnavailable))"
            - message: webhookPort (8443 if unset) and readinessProbePort (8081 if unset) must differ
              rule: self.?webhookPort.orValue(8443) != self.?readinessProbePort.orValue(8081)
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                type: integer
              products:
                description: >-
                  The other products whose policies this server runs. The chart's values choose
                  them.
                properties:
                  gatekeeper:
                    description: How Gatekeeper's policies are run.
                    properties:
                      connectOperations:
                        description: Whether they see connections, such as exec.
                        type: boolean
                      deleteOperations:
                        description: Whether constraints see deletions.
                        type: boolean
                      failurePolicy:
                        description: Ignore or Fail.
                        type: string
                      mode:
                        description: observe or enforce.
                        type: string
                      namespace:
                        description: The namespace of its Config, which no constraint sees at admission.
                        type: string
                    type: object
                  kyverno:
                    description: How Kyverno's policies are run.
                    properties:
                      apiVersion:
                        description: The version at which its resources are read.
                        type: string
                      exceptionNamespace:
                        description: The namespace whose PolicyExceptions count, or *. Empty for none.
                        type: string
                      mode:
                        description: observe or enforce.
                        type: string
                    type: object
                type: object
              readyReplicas:
                description: The number of pods that take traffic.
                format: int32
                type: integer
              replicas:
                description: The number of pods.
                format: int32
                type: integer
              selector:
                description: The label selector of the pods, for autoscalers.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            the name becomes part of a Service's name, so it may have 49 characters and no
            dots
          optionalOldSelf: true
          rule: >-
            oldSelf.hasValue() || (size(self.metadata.name) <= 49 &&
            !self.metadata.name.contains('.'))
    served: true
    storage: false
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
