//! The fixed TCP ports on which tasks listen.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::processes::ProcessTree;
use crate::sandbox::{PORTS, Sandbox};

/// In the scratch directory: a line for each port that one of the task's containers publishes.
const PUBLISHED: &str = "published-ports";

/// Defaults that lie among the ports which the kernel hands out: MySQL X, gRPC, Supabase.
const WELL_KNOWN: [u16; 5] = [33060, 50051, 50052, 54321, 54322];

/// A port outside a task's range on which something of that task's listens.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FixedPort {
    /// The task's [`Sandbox::scratch`].
    pub scratch: PathBuf,
    pub port: u16,
    /// The name of the process, or "a container".
    pub program: String,
}

/// The fixed ports of the commands now running with this [`Sandbox::state`]. A port that the kernel
/// may have chosen is not fixed: no other command would look for a server there.
pub fn fixed_ports(state: &Path) -> BTreeSet<FixedPort> {
    let mut tree = ProcessTree::read();
    let mut supervisors = tree.supervisors();
    supervisors.retain(|(_, sandbox)| sandbox.state == state);
    let mut found = BTreeSet::new();
    if supervisors.is_empty() {
        return found;
    }
    let listening = listening();
    for (pid, sandbox) in supervisors {
        let mut ports = Vec::new();
        for process in tree.take_descendants(pid) {
            let held = process.descriptors().filter_map(|(_, socket)| listening.get(&socket));
            ports.extend(held.filter(|&&it| is_fixed(it)).map(|&it| (it, process.name.clone())));
        }
        let published = fs::read_to_string(sandbox.scratch.join(PUBLISHED)).unwrap_or_default();
        let published = published.lines().filter_map(|line| line.parse().ok());
        let published = published.filter(|port| listening.values().any(|it| it == port));
        ports.extend(published.map(|port| (port, "a container".into())));
        ports.retain(|(port, _)| !port.checked_sub(sandbox.port).is_some_and(|it| it < PORTS));
        let scratch = || sandbox.scratch.clone();
        found.extend(ports.into_iter().map(|(port, program)| FixedPort {
            scratch: scratch(),
            port,
            program,
        }));
    }
    found
}

pub(crate) fn note_published(sandbox: &Sandbox, port: u16) -> std::io::Result<()> {
    let mut file =
        File::options().append(true).create(true).open(sandbox.scratch.join(PUBLISHED))?;
    file.write_all(format!("{port}\n").as_bytes())
}

/// The port of each listening socket, by what a descriptor of it links to.
fn listening() -> HashMap<PathBuf, u16> {
    const LISTEN: &str = "0A";
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|it| fs::read_to_string(it).unwrap_or_default());
    let sockets = tables.iter().flat_map(|table| table.lines()).filter_map(|line| {
        let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let port = u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?;
        Some((format!("socket:[{inode}]").into(), port))
    });
    sockets.collect()
}

fn is_fixed(port: u16) -> bool {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = range.split_whitespace().filter_map(|it| it.parse().ok());
    // A range that was widened down to the usual ports of servers says nothing about those.
    let (low, high) = (bounds.next().unwrap_or(0).max(10_000), bounds.next().unwrap_or(u16::MAX));
    !(low..=high).contains(&port) || WELL_KNOWN.contains(&port)
}
