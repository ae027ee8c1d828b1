//! `scan`, `test` and `builtin://cel`, as their users meet them.

mod agreement;
mod cel;
mod desk;
mod inputs;
mod outputs;
mod scanning;
mod suites;
mod webhooks;
