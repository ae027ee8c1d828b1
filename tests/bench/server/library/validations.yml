# Twenty rules of the kinds that policy libraries hold. Each is measured five times, with another NTH.
# All of them admit an ordinary Pod, and the last refuses a privileged one.
variables:
  - name: containers
    expression: object.spec.containers + object.spec.?initContainers.orValue([]) + object.spec.?ephemeralContainers.orValue([])
  - name: volumes
    expression: object.spec.?volumes.orValue([])
rules:
  - - "!object.spec.?hostNetwork.orValue(false) && !object.spec.?hostIPC.orValue(false) && !object.spec.?hostPID.orValue(false)"
  - - variables.volumes.all(v, !has(v.hostPath) || v.hostPath.path.startsWith('/var/log/NTH'))
  - - variables.containers.all(c, c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) in [0, 900NTH]))
  - - variables.containers.all(c, c.?securityContext.?capabilities.?add.orValue([]).all(k, k in ['CHOWN', 'FOWNER', 'KILL', 'SETUID', 'NTH']))
  - - variables.containers.all(c, !['old.invalid/', 'retired-NTH.invalid/', 'public.invalid/'].exists(r, c.image.startsWith(r)))
  - - variables.containers.all(c, !c.image.matches('^.*:(edge|nightly|dev-NTH)(@.*)?$'))
  - - variables.containers.all(c, c.?securityContext.?procMount.orValue('Default') == 'Default')
  - - object.spec.?securityContext.?seccompProfile.?type.orValue('') != 'Unconfined'
    - variables.containers.all(c, c.?securityContext.?seccompProfile.?type.orValue('') != 'Unconfined')
  - - object.spec.?securityContext.?seLinuxOptions.?type.orValue('') in ['', 'container_t', 'container_NTH_t']
    - variables.containers.all(c, c.?securityContext.?seLinuxOptions.?type.orValue('') in ['', 'container_t', 'container_NTH_t'])
    - variables.containers.all(c, c.?securityContext.?seLinuxOptions.?user.orValue('') == '')
  - - object.spec.?securityContext.?sysctls.orValue([]).all(s, s.name in ['kernel.shm_rmid_forced', 'net.ipv4.NTH'])
  - - object.spec.?securityContext.?runAsUser.orValue(1) > 0
    - variables.containers.all(c, c.?securityContext.?runAsUser.orValue(1000) > NTH)
  - - variables.containers.all(c, c.?volumeMounts.orValue([]).all(m, !m.mountPath.endsWith('/runtime-NTH.sock')))
  - - variables.volumes.all(v, has(v.configMap) || has(v.emptyDir) || has(v.persistentVolumeClaim) || has(v.projected) || has(v.secret))
  - - variables.containers.all(c, quantity(c.?resources.?limits.?memory.orValue('1Gi')).isLessThan(quantity('6NTHGi')))
  - - variables.containers.all(c, c.?env.orValue([]).all(e, !e.name.lowerAscii().contains('password-NTH') || has(e.valueFrom)))
  - - object.spec.?tolerations.orValue([]).all(t, !(t.?key.orValue('') in ['node-role.kubernetes.io/control-plane', 'reserved-NTH']))
  - - object.metadata.?labels.orValue({}).all(key, !key.startsWith('internal-NTH.example.com/'))
    - object.metadata.?annotations.orValue({}).all(key, !key.startsWith('internal-NTH.example.com/'))
  - - object.metadata.name.matches('^[a-z][-a-z0-9]{0,5NTH}$')
  - - variables.containers.all(c, c.imagePullPolicy != 'Never' && c.name != 'reserved-NTH')
    - object.spec.?priorityClassName.orValue('') != 'system-node-critical'
  - - variables.containers.all(c, !c.?securityContext.?privileged.orValue(false))
