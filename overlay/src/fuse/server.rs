//! The server process of one view.

use std::io::Write;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use fuser::{Config, MountOption, Session, SessionACL};
use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Mount;
use super::adapter::{Adapter, Connection};
use super::burst::Burst;
use crate::layer::Filesystem;
use crate::{Context, Result, Snapshot, sys};

pub(super) const ARGUMENT: &str = "__serve";
pub(super) const READY: &str = "ready";

/// Taken for good by whichever ends the process: the end of the session, or a signal.
static ENDING: Mutex<()> = Mutex::new(());

/// Becomes a server and never returns, if this process was started as one.
pub fn helper() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let mount = serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes());
    let served = mount.map_err(Into::into).and_then(|mount| serve(&mount));
    if let Err(error) = &served {
        // The first is for a command that waits for the mount; the second is the layer's log.
        let _ = writeln!(std::io::stdout(), "{error}");
        let _ = writeln!(std::io::stderr(), "{error}");
    }
    std::process::exit(served.is_err().into());
}

fn serve(mount: &Mount) -> Result<()> {
    // The view outlives its maker, and must keep none of that process's pipes open.
    // SAFETY: `helper` runs first in `main`, so nothing owns a descriptor yet.
    #[allow(unsafe_code)]
    unsafe {
        sys::close_inherited()
    };
    rustix::process::setsid()?;
    sys::unblock_signals()?;
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let _lock = mount.layer().lock()?;
    let filesystem =
        Filesystem::open(Snapshot::open(&mount.state, mount.snapshot)?, mount.layer())?;

    let mut config = Config::default();
    config.acl = if mount.allow_other { SessionACL::All } else { SessionACL::Owner };
    config.mount_options = vec![
        MountOption::FSName("iop-agent".into()),
        MountOption::Subtype("iop-agent".into()),
        MountOption::DefaultPermissions,
        MountOption::NoAtime,
    ];
    let connection = Arc::new(OnceLock::new());
    let adapter = Adapter::new(filesystem, connection.clone());
    let session = Session::new(adapter, &mount.point, &config).context(|| "/dev/fuse")?;
    let burst = Mutex::new(Burst::new(session.as_fd().try_clone_to_owned()?));
    let _ = connection.set(Connection { notifier: session.notifier(), burst });
    let mount = mount.clone();
    std::thread::Builder::new().spawn(move || end_on(signals, &mount))?;
    // Standard input is the lock on the mount point's directory.
    rustix::fs::flock(std::io::stdin(), rustix::fs::FlockOperation::Unlock)?;
    let _ = writeln!(std::io::stdout(), "{READY}");
    let served = session.run();
    std::mem::forget(ENDING.lock());
    Ok(served?)
}

/// Leaves neither a dead mount nor an empty directory. All that was answered is in the journal.
fn end_on(mut signals: Signals, mount: &Mount) {
    signals.forever().next();
    let _ending = ENDING.lock();
    let ended = mount.detach(true).and_then(|()| super::mount::release(&mount.point));
    if let Err(error) = &ended {
        let _ = writeln!(std::io::stderr(), "{error}");
    }
    std::process::exit(ended.is_err().into());
}
