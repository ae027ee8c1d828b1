name: cel
policy:
  module: builtin://cel
  settings:
    variables:
      - {name: replicas, expression: object.spec.replicas}
      - {name: unused, expression: object.no.such.field}
    validations:
      - expression: variables.replicas <= 5
        messageExpression: "'at most 5 replicas, not ' + string(variables.replicas)"
        reason: Forbidden
context:
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: gold}}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: loose, namespace: shop, labels: {use: limit}}, data: {most: "9"}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: tight, namespace: shop, labels: {use: limit}}, data: {most: "3"}}
tests:
  - name: admits what passes
    object: {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 5}}
    expect: {allowed: true, warnings: []}
  - name: denies with the computed message
    object: &six {apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {replicas: 6}}
    expect: {allowed: false, message: "at most 5 replicas, not 6", code: 403}
  - name: an expression without a value is a failure
    object: {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {}}
    expect: {error: "no such key: replicas"}
  - name: Ignore admits it and says so
    settings: {failurePolicy: Ignore, validations: [{expression: object.gone == 1}]}
    object: *six
    expect: {allowed: true, warnings: ["no such key: gone"]}
  - name: reads the namespace
    settings: {validations: [{expression: "namespaceObject.metadata.labels.tier != 'gold'"}]}
    object: *six
    expect: {allowed: false, message: failed expression}
  - name: must pass with every parameter object
    settings:
      paramKind: {apiVersion: v1, kind: ConfigMap}
      paramRef: {selector: {matchLabels: {use: limit}}, parameterNotFoundAction: Deny}
      validations:
        - expression: object.spec.replicas <= int(params.data.most)
          messageExpression: "'over ' + params.metadata.name"
    object: *six
    expect: {allowed: false, message: over tight}
  - name: denies when a required parameter is missing
    settings:
      paramKind: {apiVersion: v1, kind: ConfigMap}
      paramRef: {name: gone, parameterNotFoundAction: Deny}
      validations: [{expression: "true"}]
    object: *six
    expect: {allowed: false, message: no ConfigMap named gone}
  - name: takes the Go spelling of the parameter fields
    settings:
      paramKind: {APIVersion: v1, Kind: ConfigMap}
      paramRef: {Name: loose, Namespace: shop, ParameterNotFoundAction: Deny}
      validations: [{expression: "params.data.most == '9'"}]
    object: *six
    expect: {allowed: true}
  - name: refuses a mistake with its position
    settings: {validations: [{expression: "true"}, {expression: object.a.shout()}]}
    expect: {settingsError: "validations[1].expression: 1:10: "}
  - name: refuses an unknown setting
    settings: {validation: []}
    expect: {settingsError: unknown field `validation`}
