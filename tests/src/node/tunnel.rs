//! Ways into the node's network and out of it, so that ordinary clients and servers can run outside it.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::{io, thread};

use crate::relay::relay;

/// Relays a new loopback port to `port` on the loopback of the network namespace at `network`.
pub(super) fn open(network: &Path, port: u16) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let address = listener.local_addr().expect("a bound socket");
    // A thread starts in the namespace of the thread that spawns it; a socket stays in its own.
    thread::scope(|scope| {
        scope.spawn(|| {
            enter(network).unwrap_or_else(|error| panic!("{}: {error}", network.display()));
            thread::spawn(move || {
                for outside in listener.incoming().flatten() {
                    thread::spawn(move || relay(&outside, port));
                }
            });
        });
    });
    address
}

/// The other way round: gives a new port in that network, which leads to `port` on our loopback.
pub(super) fn open_outwards(network: &Path, port: u16) -> u16 {
    let bind = || enter(network).and_then(|()| TcpListener::bind("0.0.0.0:0"));
    let listener = thread::scope(|scope| scope.spawn(bind).join());
    let listener = listener
        .expect("no panic")
        .expect("a port in the node's network");
    let inside = listener.local_addr().expect("a bound socket").port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || relay(&stream, port));
        }
    });
    inside
}

#[cfg(target_os = "linux")]
fn enter(network: &Path) -> io::Result<()> {
    use std::os::fd::AsFd;

    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

    let file = std::fs::File::open(network)?;
    Ok(move_into_link_name_space(
        file.as_fd(),
        Some(LinkNameSpaceType::Network),
    )?)
}

#[cfg(not(target_os = "linux"))]
fn enter(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
