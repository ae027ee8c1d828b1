//! The test harness: the real programs that Wasmgate works with, started on loopback.
//!
//! Use the cheapest tier that shows the behaviour: a [`Server`] alone, an [`ApiServer`], a
//! [`LocalInstallation`] of all our programs around one, or a [`Node`] with real pods. A fixture
//! whose programs are missing reports a skip and gives `None`. Any other failure panics, with the
//! program's log.

mod api_server;
mod audit_log;
mod cluster;
mod command;
mod daemon;
pub mod front;
pub mod gatekeeper;
pub mod guest;
mod local;
mod manifest;
mod module;
mod neighbours;
mod node;
mod pki;
mod registry;
mod relay;
mod server;
mod tools;
mod wait;

pub use api_server::ApiServer;
pub use audit_log::AuditLog;
pub use cluster::Cluster;
pub use command::{Output, run};
pub use daemon::{Daemon, assert_open_in_both_families, free_port};
pub use local::LocalInstallation;
pub use manifest::{collection_of, path_of, plural, with};
pub use module::{refusing_module, replacing_module, violating_module};
pub use neighbours::Neighbours;
pub use node::{Guard, Node, Release, Traffic};
pub use pki::{Leaf, Pki};
pub use registry::{Registry, RegistryOptions};
pub use server::Server;
pub use tools::{binary, http_client, install_crypto, repository, require, skip};
pub use wait::{PATIENCE, eventually};
