//! The TCP sockets that listen in this network namespace.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

/// The port of each listening socket, by what a descriptor of it links to.
pub fn listening_sockets() -> HashMap<PathBuf, u16> {
    // Some kernels are built without `CONFIG_INET_DIAG`.
    let sockets = ask_the_kernel().unwrap_or_else(|_| read_the_tables());
    sockets.into_iter().map(|(inode, port)| (format!("socket:[{inode}]").into(), port)).collect()
}

fn ask_the_kernel() -> io::Result<Vec<(u32, u16)>> {
    let (kind, flags) = (SocketType::DGRAM, SocketFlags::CLOEXEC);
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, kind, flags, Some(netlink::SOCK_DIAG))?;
    let (mut found, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    for (family, socket_id) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
        let (extensions, states) = (ExtensionFlags::empty(), StateFlags::LISTEN);
        let request = InetRequest { family, protocol: IPPROTO_TCP, extensions, states, socket_id };
        let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(request));
        request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        rustix::net::send(&socket, &bytes, SendFlags::empty())?;
        'dump: loop {
            let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
                match message.payload {
                    NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(it)) => {
                        found.push((it.header.inode, it.header.socket_id.source_port));
                    }
                    NetlinkPayload::Done(done) if done.code == 0 => break 'dump,
                    _ => return Err(io::ErrorKind::Unsupported.into()),
                }
                rest = rest.get(message.header.length as usize..).unwrap_or_default();
            }
        }
    }
    Ok(found)
}

/// This walks the kernel's whole table of connections, which takes milliseconds even when it is empty.
fn read_the_tables() -> Vec<(u32, u16)> {
    const LISTEN: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
    let sockets = tables.iter().flatten().flat_map(|table| table.lines()).filter_map(|line| {
        let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some((inode.parse().ok()?, u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?))
    });
    sockets.collect()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn both_ways_find_every_listener_and_no_connection() {
        // More than one reply holds.
        let addresses = ["127.0.0.1:0", "[::1]:0"].into_iter().cycle().take(600);
        let listeners = Vec::from_iter(addresses.flat_map(TcpListener::bind));
        let connection = TcpStream::connect(listeners[0].local_addr().unwrap()).unwrap();
        let connected = rustix::fs::fstat(&connection).unwrap().st_ino as u32;
        for found in [ask_the_kernel().unwrap(), read_the_tables()] {
            for listener in &listeners {
                let inode = rustix::fs::fstat(listener).unwrap().st_ino as u32;
                assert!(found.contains(&(inode, listener.local_addr().unwrap().port())));
            }
            assert!(found.iter().all(|(inode, _)| *inode != connected));
        }
    }
}
