//! Name resolution.

use std::net::IpAddr;

use super::ask;
use crate::Result;

/// The addresses of a host, from the server's resolver. Needs `net/v1/dns_lookup_host`.
pub fn lookup_host(host: &str) -> Result<Vec<IpAddr>> {
    let reply = ask("net", "v1/dns_lookup_host", &host)?;
    let addresses = reply.root().get("ips").strings();
    addresses.map(|address| Ok(address.parse()?)).collect()
}
