//! The fixed TCP ports on which tasks listen.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::containers::PublishedPort;
use crate::processes::ProcessTree;
use crate::tcp::listening_sockets;

/// Defaults that lie among the ports which the kernel hands out: MySQL X, gRPC, Supabase.
const WELL_KNOWN: [u16; 5] = [33060, 50051, 50052, 54321, 54322];

/// A port outside a task's range on which something of that task's listens.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FixedPort {
    /// The task's scratch directory.
    pub scratch: PathBuf,
    pub port: u16,
    /// The name of the process, or "a container".
    pub program: String,
}

/// The fixed ports of the commands now running with this state directory. A port that the kernel
/// may have chosen is not fixed: no other command would look for a server there.
pub fn fixed_ports(state: &Path) -> BTreeSet<FixedPort> {
    let (mut found, listening) = (BTreeSet::new(), listening_sockets());
    if listening.is_empty() {
        return found;
    }
    let mut tree = ProcessTree::read();
    let mut supervisors = tree.supervisors();
    supervisors.retain(|(_, sandbox)| sandbox.state == state);
    for (pid, sandbox) in supervisors {
        let mut ports = Vec::new();
        for process in tree.take_descendants(pid) {
            let held = process.descriptors().filter_map(|(_, socket)| listening.get(&socket));
            ports.extend(held.filter(|&&it| is_fixed(it)).map(|&it| (it, process.name.clone())));
        }
        ports.retain(|(port, _)| !sandbox.has_port(*port));
        let published = container_ports(&sandbox.scratch);
        ports.extend(published.into_iter().map(|port| (port, "a container".into())));
        let scratch = || sandbox.scratch.clone();
        found.extend(ports.into_iter().map(|(port, program)| FixedPort {
            scratch: scratch(),
            port,
            program,
        }));
    }
    found
}

/// The fixed ports that containers of a view have published and that are in use, whether or not a
/// command runs in it.
pub fn container_ports(scratch: &Path) -> Vec<u16> {
    let mut ports: Vec<_> = PublishedPort::all(scratch).iter().map(|it| it.port).collect();
    if !ports.is_empty() {
        let listening = listening_sockets();
        ports.retain(|port| listening.values().any(|it| it == port));
    }
    ports
}

fn is_fixed(port: u16) -> bool {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = range.split_whitespace().filter_map(|it| it.parse().ok());
    // A range that was widened down to the usual ports of servers says nothing about those.
    let (low, high) = (bounds.next().unwrap_or(0).max(10_000), bounds.next().unwrap_or(u16::MAX));
    !(low..=high).contains(&port) || WELL_KNOWN.contains(&port)
}
