# Every tool that ./dev uses, pinned. micromamba, mamba or conda installs them.
name: wasmgate
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust=1.96.0
  - rust-std-wasm32-unknown-unknown=1.96.0
  - etcd=3.4.16
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
  - crane=0.21.6
  - oras=1.2.3
  - cosign=3.0.4
  - opa=1.17.0
  - go-nocgo=1.26.3
  - shellcheck=0.11.0
  - actionlint=1.7.12
  - cargo-deny=0.19.0
  - jq=1.8.2
