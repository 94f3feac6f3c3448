//! Hands out ranges of ports, so that no two views of one user have the same.
//!
//! A range is claimed by a symlink, named after its first port, to the view's scratch directory.
//! The claim ends when that directory goes, so no crash can leak one.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

use crate::places::make_private;
use crate::processes::ProcessTree;
use crate::sandbox::PORTS;
use crate::scratch;
use iop_base::{Context, Error, Result};

/// The ranges lie below the ports that the kernel hands out.
const FIRST: u16 = 20_000;
const RANGES: u16 = 600;

/// In the scratch directory: a symlink whose text is the first port.
const NOTE: &str = "port";

/// The first port of the range that this scratch directory last claimed.
pub fn claimed_ports(scratch: &Path) -> Option<u16> {
    fs::read_link(scratch.join(NOTE)).ok()?.to_str()?.parse().ok()
}

/// The first port of this scratch directory's range. It is the same each time, unless the machine
/// has restarted or has more views than ranges.
pub fn claim_ports(scratch: &Path) -> Result<u16> {
    make_private(scratch)?;
    // Without a safe place in /tmp, the views of one workspace still agree among themselves.
    let shared = scratch::private_directory().map(|it| it.join("ports"));
    claim_in(&shared.unwrap_or_else(|_| scratch.with_file_name(".ports")), scratch, RANGES)
}

fn claim_in(claims: &Path, scratch: &Path, ranges: u16) -> Result<u16> {
    let holder = |port: u16| fs::read_link(claims.join(port.to_string())).ok();
    let is_ours = |port: &u16| holder(*port).as_deref() == Some(scratch);
    if let Some(port) = claimed_ports(scratch).filter(is_ours) {
        return Ok(port);
    }
    make_private(claims)?;
    let _lock = File::open(claims).and_then(|it| it.lock().map(|()| it)).at("lock", claims)?;
    // Starting at a place of its own, a view seldom gets a range that has just been in use.
    let start = u16::from_str_radix(&scratch::key(scratch)[..3], 16)?;
    let all = (0..ranges).map(|it| FIRST + (start + it) % ranges * PORTS);
    let mut choices = claimed_ports(scratch).into_iter().chain(all);
    let is_free = |port: &u16| is_ours(port) || holder(*port).is_none_or(|it| has_left(&it, *port));
    let port = choices.clone().find(is_free).or_else(|| {
        let running = ProcessTree::read().supervisors();
        choices.find(|port| running.iter().all(|(_, sandbox)| sandbox.port != *port))
    });
    let port = port.ok_or_else(|| {
        Error::new(format!("all {ranges} ranges of ports belong to running commands"))
            .hint("run fewer tasks at once, with `--jobs`")
    })?;
    relink(scratch.into(), &claims.join(port.to_string()))?;
    relink(port.to_string().into(), &scratch.join(NOTE))?;
    Ok(port)
}

/// Inside a task, the others' scratch directories are hidden by a read-only cover.
fn has_left(scratch: &Path, port: u16) -> bool {
    let cover = || scratch.parent().and_then(|it| rustix::fs::statvfs(it).ok());
    claimed_ports(scratch) != Some(port)
        && !cover().is_some_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn relink(target: PathBuf, link: &Path) -> Result<()> {
    let _ = fs::remove_file(link);
    symlink(target, link).at("create", link)
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    #[test]
    fn live_views_keep_their_ranges_and_share_none() {
        let root = tempfile::tempdir().unwrap();
        let (claims, mut live) = (root.path().join("claims"), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..500 {
            let scratch =
                root.path().join(format!("state-{}/tmp/t{}", random.u8(..4), random.u8(..5)));
            if random.bool() && live.remove(&scratch).is_some() {
                fs::remove_dir_all(&scratch).unwrap();
            } else if live.len() < 12 {
                make_private(&scratch).unwrap();
                let port = claim_in(&claims, &scratch, 12).unwrap();
                assert_eq!(claimed_ports(&scratch), Some(port));
                assert_eq!(*live.entry(scratch).or_insert(port), port);
                assert_eq!(live.values().collect::<BTreeSet<_>>().len(), live.len());
            }
        }
    }
}
