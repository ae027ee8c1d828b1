//! Connections, routes and replies.

mod admission;
mod audit;
mod body;
mod connection;
mod evaluate;
mod members;
mod reply;
mod respond;
mod routes;

pub(crate) use body::Bodies;
pub(crate) use connection::{Port, accept};
