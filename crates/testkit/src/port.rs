//! Ports for programs that are told which one to listen on.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::net::TcpSocket;

/// A loopback port that the kernel gives to no other socket, even while its server is down.
///
/// It is held by a socket that is bound and never listens. Linux lets a server that sets `SO_REUSEADDR`
/// bind beside it, as those of Go, Rust and Python do.
pub(crate) struct Port {
    number: u16,
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub(crate) fn reserve() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let number = socket.local_addr()?.port();
        // On other systems it would keep the server out too.
        Ok(Self { number, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }

    /// For a network namespace of its own, where nothing competes.
    pub(crate) fn fixed(number: u16) -> Self {
        Self { number, _reservation: None }
    }

    pub(crate) fn number(&self) -> u16 {
        self.number
    }
}

/// A port that stays reserved until the process ends.
pub fn free_port() -> u16 {
    let port = Port::reserve().expect("loopback has a free port");
    Box::leak(Box::new(port)).number
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_port_is_kept_for_its_server_across_a_restart() {
        let port = Port::reserve().unwrap();
        let address = (Ipv4Addr::LOCALHOST, port.number());
        for _ in 0..2 {
            assert!(TcpSocket::new_v4().unwrap().bind(address.into()).is_err());
            drop(TcpListener::bind(address).unwrap());
        }
    }

    #[test]
    fn no_listener_on_any_port_is_given_a_reserved_one() {
        let reserved: Vec<_> = (0..50).map(|_| Port::reserve().unwrap()).collect();
        for _ in 0..5000 {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let given = listener.local_addr().unwrap().port();
            assert!(reserved.iter().all(|port| port.number() != given));
        }
    }
}
