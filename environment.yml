# Every tool that ./dev uses, pinned. micromamba, mamba or conda installs them.
name: wasmgate
channels:
  - conda-forge
dependencies:
  - rust=1.96.0
  - rust-std-wasm32-unknown-unknown=1.96.0
  - rust-src=1.96.0
  - etcd
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kubernetes-helm
  - crane
  - oras
  - cosign=3
  - opa
  - go-nocgo
  - shellcheck
