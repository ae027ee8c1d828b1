//! Certificates on a real node: whatever happens to them, the API server's calls succeed.

mod damage;
mod installation;
mod mutual_tls;
mod rotation;
