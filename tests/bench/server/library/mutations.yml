# Ten mutations, each with the JSON Pointer of something that it adds to an ordinary Pod.
- adds: /metadata/labels/team
  applyConfiguration: "Object{metadata: Object.metadata{labels: {'team': 'shop'}}}"
- adds: /metadata/annotations/owner
  applyConfiguration: "Object{metadata: Object.metadata{annotations: {'owner': request.userInfo.username}}}"
- adds: /spec/securityContext/runAsNonRoot
  applyConfiguration: "Object{spec: Object.spec{securityContext: Object.spec.securityContext{runAsNonRoot: true}}}"
- adds: /spec/securityContext/seccompProfile
  jsonPatch: "[JSONPatch{op: 'add', path: '/spec/securityContext/seccompProfile', value: {'type': 'RuntimeDefault'}}]"
- adds: /spec/automountServiceAccountToken
  applyConfiguration: "Object{spec: Object.spec{automountServiceAccountToken: false}}"
- adds: /spec/imagePullSecrets
  jsonPatch: "[JSONPatch{op: 'add', path: '/spec/imagePullSecrets', value: [{'name': 'registry'}]}]"
- adds: /spec/nodeSelector
  jsonPatch: "[JSONPatch{op: 'add', path: '/spec/nodeSelector', value: {'kubernetes.io/os': 'linux'}}]"
- adds: /spec/containers/0/env
  applyConfiguration: >-
    Object{spec: Object.spec{containers: object.spec.containers.map(c,
      Object.spec.containers{name: c.name, env: [Object.spec.containers.env{name: 'REGION', value: 'north'}]})}}
- adds: /spec/containers/0/securityContext/readOnlyRootFilesystem
  applyConfiguration: >-
    Object{spec: Object.spec{containers: object.spec.containers.map(c,
      Object.spec.containers{name: c.name, securityContext: Object.spec.containers.securityContext{readOnlyRootFilesystem: true}})}}
- adds: /spec/initContainers/0/name
  applyConfiguration: "Object{spec: Object.spec{initContainers: [Object.spec.initContainers{name: 'prepare', image: 'example.com/prepare:1'}]}}"
