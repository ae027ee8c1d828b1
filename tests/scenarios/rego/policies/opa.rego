package policy

name := input.request.object.metadata.name

main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

response := {"uid": "overwritten", "allowed": false, "status": {"message": why, "code": 403}} if {
	name in data.reserved
	why := sprintf("%s is reserved", [name])
} else := {
	"uid": input.request.uid,
	"allowed": true,
	"warnings": ["labelled"],
	"patchType": "JSONPatch",
	"patch": base64.encode(json.marshal([{"op": "add", "path": "/metadata/labels", "value": {"app": name}}])),
} if {
	not input.request.object.metadata.labels
} else := {"uid": input.request.uid, "allowed": true} if name
