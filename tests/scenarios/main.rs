//! The product as its users meet it. One binary, so that it is linked once and shares one node.

mod agreement;
mod audit;
mod authoring;
mod certificates;
mod checking;
mod client;
mod context;
mod install;
mod manual;
mod operating;
mod policies;
mod recovery;
mod registry;
mod rego;
mod server;
mod tenants;
mod upgrade;
