apiVersion: v2
name: wasmgate
description: A Kubernetes admission controller whose policies are WebAssembly modules
type: application
version: 0.1.0
appVersion: "0.1.0"
# Match conditions, which keep a policy from locking the cluster out, are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [admission, policy, webassembly, kubewarden]
