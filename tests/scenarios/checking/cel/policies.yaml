# Each becomes a ValidatingAdmissionPolicy with a binding, and the settings of a builtin://cel.
name: required-labels
spec:
  variables:
    - {name: missing, expression: "['team'].filter(k, object.metadata.?labels[k].orValue('') == '')"}
  validations:
    - expression: size(variables.missing) == 0
      messageExpression: "'%s %s lacks %s'.format([object.kind, object.metadata.name, variables.missing])"
---
name: restricted-pods
rule: {resources: [pods]}
spec:
  variables:
    - name: containers
      expression: >-
        object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : [])
        + object.spec.?ephemeralContainers.orValue([])
    - {name: never, expression: object.spec.no.such.field}
  validations:
    - expression: "!has(object.spec.hostNetwork) || object.spec.hostNetwork == false"
      reason: Forbidden
    - expression: |
        // Every container drops everything, and adds back at most one capability.
        variables.containers.all(c,
          'ALL' in c.?securityContext.?capabilities.?drop.orValue([]) &&
          sets.contains(['NET_BIND_SERVICE'], c.securityContext.capabilities.?add.orValue([])))
      message: "  drop all capabilities "
---
name: pinned-images
rule: {resources: [pods, deployments]}
spec:
  variables:
    - {name: pod, expression: "object.kind == 'Pod' ? object.spec : object.spec.template.spec"}
    - {name: pattern, expression: "r'^[\\w.-]+(/[\\w-.]+)*:v?\\d+(\\.\\d+){1,2}$'"}
    - {name: loose, expression: "variables.pod.containers.map(c, c.image).filter(i, !i.matches(variables.pattern))"}
  validations:
    - expression: variables.loose.size() == 0
      messageExpression: "'not pinned: ' + variables.loose.join(', ')"
---
name: memory-cap
rule: {resources: [pods]}
spec:
  validations:
    - expression: >-
        object.spec.containers.all(c, !quantity(c.resources.requests.memory).isGreaterThan(quantity('2Gi')))
      message: at most 2Gi
      messageExpression: "'this fails, so the message is used: ' + object.spec.gone"
---
name: errors-are-ignored
rule: {resources: [pods]}
spec:
  failurePolicy: Ignore
  validations:
    - expression: object.spec.securityContext.runAsUser > 0
    - expression: "!object.spec.?volumes.orValue([]).exists(v, has(v.hostPath))"
      messageExpression: "'two\\nlines are not used'"
---
name: registries-by-name
rule: {resources: [pods]}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  paramRef: {name: limits, parameterNotFoundAction: Deny}
  validations:
    - expression: >-
        object.spec.containers.all(c, params.data.registries.split(',').exists(r, c.image.startsWith(r.trim())))
      messageExpression: "'images must come from ' + params.data.registries"
---
name: names-by-pattern
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  paramRef: {name: limits, namespace: shop, parameterNotFoundAction: Deny}
  validations: [{expression: object.metadata.name.matches(params.data.namePattern)}]
---
name: replicas-by-selector
rule: {resources: [deployments], operations: [CREATE, UPDATE]}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  paramRef:
    selector: {matchExpressions: [{key: use, operator: In, values: [limits]}]}
    parameterNotFoundAction: Allow
  validations:
    - expression: object.spec.replicas <= int(params.data.maxReplicas)
      messageExpression: "string(object.spec.replicas) + ' is over ' + params.metadata.name"
---
name: public-needs-tls
rule: {resources: [ingresses]}
spec:
  paramKind: {apiVersion: networking.k8s.io/v1, kind: IngressClass}
  paramRef: {selector: {matchLabels: {exposure: public}}, parameterNotFoundAction: Deny}
  validations: [{expression: "object.spec.ingressClassName != params.metadata.name || has(object.spec.tls)"}]
---
name: production-is-redundant
rule: {resources: [deployments, pods]}
spec:
  matchConditions:
    - {name: not-the-system, expression: "!request.userInfo.username.startsWith('system:')"}
    - {name: by-users, expression: "'users' in request.userInfo.groups"}
    - {name: pods, expression: "request.resource.resource == 'pods'"}
  validations:
    - expression: "namespaceObject.metadata.labels[?'environment'] != optional.of('prod')"
      messageExpression: "'ask ' + namespaceObject.metadata.annotations['example.com/owner']"
  auditAnnotations: [{key: namespace, valueExpression: string(namespaceObject.metadata.name)}]
---
name: no-downgrade
rule: {resources: [deployments], operations: [CREATE, UPDATE]}
spec:
  validations:
    - expression: >-
        oldObject == null || object.spec.template.spec.containers.all(i, c,
        !semver(c.image.split(':')[1]).isLessThan(semver(oldObject.spec.template.spec.containers[i].image.split(':')[1])))
      messageExpression: "request.operation.lowerAscii() + ' would downgrade'"
---
name: external-addresses
rule: {resources: [services]}
spec:
  validations:
    - expression: "object.spec.?externalIPs.orValue([]).all(a, isIP(a) && cidr('192.0.2.0/24').containsIP(a))"
---
name: documented-securely
spec:
  variables: [{name: safe, expression: object.spec.?securityContext.runAsNonRoot}]
  validations:
    - expression: >-
        object.metadata.?annotations['example.com/docs'].optMap(d,
        isURL(d) && url(d).getScheme() == 'https' && url(d).getHostname().endsWith('.example.com')).orValue(true)
    - expression: variables.safe.orValue(true)
---
name: privilege-needs-a-role
rule: {resources: [pods]}
spec:
  validations:
    - expression: >-
        !object.spec.containers.exists(c, c.?securityContext.?privileged.orValue(false)) ||
        authorizer.group('example.com').resource('privileges').namespace(request.namespace).check('use').allowed()
