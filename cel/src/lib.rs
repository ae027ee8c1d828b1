//! Kubernetes' dialect of CEL, for guests and the host alike.
