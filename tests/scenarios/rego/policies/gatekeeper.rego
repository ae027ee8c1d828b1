package policy

pod := input.review.object

violation contains {"msg": sprintf("missing labels: %v", [missing])} if {
	missing := {label | some label in input.parameters.labels} - {label | pod.metadata.labels[label]}
	count(missing) > 0
}

violation contains {"msg": sprintf("%s may not run %q", [container.name, container.image])} if {
	some container in pod.spec.containers
	not regex.match(input.parameters.images, container.image)
}

violation contains {"msg": sprintf("%s wants %d bytes", [container.name, bytes])} if {
	some container in pod.spec.containers
	bytes := units.parse_bytes(container.resources.limits.memory)
	bytes > input.parameters.maxBytes
}

violation contains {"msg": "an old object is present"} if input.review.oldObject

violation contains {"msg": "never reached"} if {
	some a in pod.spin
	some b in pod.spin
	some c in pod.spin
	some d in pod.spin
	[a, b, c] == d
}
