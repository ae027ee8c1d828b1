package policy

# Both modes' entry points list the names they see.
seen contains sprintf("%s/%s", [namespace, name]) if data.inventory.namespace[namespace].v1.PodTemplate[name]

seen contains name if data.inventory.cluster.v1.Namespace[name].metadata.labels.shown

seen contains sprintf("%s/%s", [namespace, name]) if data.kubernetes.podtemplates[namespace][name]

seen contains name if data.kubernetes.namespaces[name].metadata.labels.shown

seen contains "an empty level" if data.inventory.namespace[_].v1.PodTemplate == {}

seen contains "an empty level" if data.kubernetes.podtemplates[_] == {}

violation contains {"msg": concat(" ", sort(seen))}

main := {"response": {"uid": "", "allowed": false, "status": {"message": concat(" ", sort(seen))}}}
