package system

privileged contains container.name if {
	some container in input.request.object.spec.containers
	container.securityContext.privileged
}

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {"uid": input.request.uid, "allowed": count(privileged) == 0},
}
