//! A loopback port that stays a test's own while no server listens on it.

use tokio::net::TcpSocket;

/// Bound and never listening: the kernel hands it to no one else, and a server that sets
/// `SO_REUSEADDR`, as all of ours do, can still come and go on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn any() -> Self {
        Self::at("127.0.0.1:0")
    }

    pub fn at(address: &str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address.parse().unwrap()).unwrap();
        Self(socket)
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}
