//! Modules and signatures, against a real registry and the real `oras` and `cosign`.

mod attestations;
mod credentials;
mod home;
mod images;
mod keyless;
mod keys;
mod node;
mod protocol;
mod scaffold;
mod siblings;
mod sigstore;
mod store;
mod transfer;
