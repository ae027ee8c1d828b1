//! Modules from other toolchains: Rego from `opa build`, judged by `opa eval`, and Go.

mod broken;
mod builtins;
mod folder;
mod go;
mod inventory;
mod modes;
mod sets;
mod templates;
