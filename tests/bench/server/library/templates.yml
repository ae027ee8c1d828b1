# Ten templates in Gatekeeper's manner. Each has four constraints, with another NTH in its parameters.
# All of them admit an ordinary Pod, and the first refuses a privileged one.
common: |
  containers contains container if {
    some field in ["containers", "initContainers", "ephemeralContainers"]
    some container in input.review.object.spec[field]
    not is_exempt(container.image)
  }
  is_exempt(image) if {
    some prefix in object.get(input.parameters, "exemptImages", [])
    startswith(image, prefix)
  }
templates:
  - parameters: {exemptImages: [tools-NTH.example.com/]}
    rego: |
      violation contains {"msg": sprintf("container %v is privileged", [container.name])} if {
        some container in containers
        container.securityContext.privileged
      }
  - parameters: {repositories: [old.invalid/, retired-NTH.invalid/]}
    rego: |
      violation contains {"msg": sprintf("image %v is from %v", [container.image, repository])} if {
        some container in containers
        some repository in input.parameters.repositories
        startswith(container.image, repository)
      }
  - parameters: {pattern: ":(edge|nightly|dev-NTH)$", exemptImages: [tools.example.com/]}
    rego: |
      violation contains {"msg": sprintf("image %v has a moving tag", [container.image])} if {
        some container in containers
        regex.match(input.parameters.pattern, container.image)
      }
  - parameters: {allowed: [CHOWN, KILL, NTH]}
    rego: |
      violation contains {"msg": sprintf("container %v adds %v", [container.name, extra])} if {
        some container in containers
        added := {name | some name in container.securityContext.capabilities.add}
        extra := added - {name | some name in input.parameters.allowed}
        count(extra) > 0
      }
  - parameters: {fields: [hostPID, hostIPC, hostNetwork], ports: [900NTH]}
    rego: |
      violation contains {"msg": sprintf("the Pod sets %v", [field])} if {
        some field in input.parameters.fields
        input.review.object.spec[field]
      }
      violation contains {"msg": sprintf("container %v takes port %v", [container.name, port.hostPort])} if {
        some container in containers
        some port in container.ports
        not port.hostPort in input.parameters.ports
      }
  - parameters: {types: [configMap, emptyDir, persistentVolumeClaim, projected, secret, NTH]}
    rego: |
      violation contains {"msg": sprintf("volume %v is a %v", [volume.name, field])} if {
        some volume in input.review.object.spec.volumes
        some field, _ in volume
        field != "name"
        not field in input.parameters.types
      }
  - parameters: {least: 1NTH}
    rego: |
      violation contains {"msg": sprintf("container %v runs as user %v", [container.name, user])} if {
        some container in containers
        inherited := object.get(input.review.object.spec, ["securityContext", "runAsUser"], 1000)
        user := object.get(container, ["securityContext", "runAsUser"], inherited)
        user < input.parameters.least
      }
  - parameters: {labels: [internal-NTH, legacy]}
    rego: |
      violation contains {"msg": sprintf("the labels %v are reserved", [taken])} if {
        given := {key | some key, _ in input.review.object.metadata.labels}
        taken := given & {key | some key in input.parameters.labels}
        count(taken) > 0
      }
  - parameters: {sockets: [runtime-NTH.sock, docker.sock]}
    rego: |
      violation contains {"msg": sprintf("container %v mounts %v", [container.name, mount.mountPath])} if {
        some container in containers
        some mount in container.volumeMounts
        parts := split(mount.mountPath, "/")
        parts[count(parts) - 1] in input.parameters.sockets
      }
  - parameters: {keys: [node-role.kubernetes.io/control-plane, reserved-NTH]}
    rego: |
      violation contains {"msg": sprintf("the Pod tolerates %v", [toleration.key])} if {
        some toleration in input.review.object.spec.tolerations
        toleration.key in input.parameters.keys
      }
