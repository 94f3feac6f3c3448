//! The server process of one view.

use std::io::Write;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use fuser::{Config, MountOption, Session, SessionACL};
use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::level_filters::LevelFilter;

use super::adapter::{Adapter, Connection};
use super::burst::Burst;
use super::mount::{ARGUMENT, Mount, READY};
use super::{control, point};
use crate::layer::Filesystem;
use crate::{Context, Result, desktop, sys};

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
        // For a command that waits for the mount.
        let _ = writeln!(std::io::stdout(), "{error}");
        tracing::error!("{error}");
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
    // Standard error is the view's log.
    let _ = iop_base::log::start(LevelFilter::INFO);
    let (pid, version) = (std::process::id(), env!("CARGO_PKG_VERSION"));
    tracing::info!(pid, version, layer = mount.layer, snapshot = %mount.snapshot, "starting");
    rustix::process::setsid()?;
    sys::unblock_signals()?;
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let _lock = mount.layer().lock()?;
    let mut filesystem = Filesystem::open(&mount.state, mount.snapshot, mount.layer())?;
    if mount.is_for_others {
        filesystem.keep_written_pages();
    }
    let filesystem = Arc::new(Mutex::new(filesystem));
    if let Err(error) = control::listen(&mount.layer(), filesystem.clone()) {
        tracing::warn!("no socket, so the view can be sealed only while it is idle: {error}");
    }

    let mut config = Config::default();
    config.acl = if mount.allow_other { SessionACL::All } else { SessionACL::Owner };
    config.mount_options = vec![
        MountOption::FSName("iop-agent".into()),
        MountOption::Subtype("iop-agent".into()),
        MountOption::DefaultPermissions,
        MountOption::NoAtime,
    ];
    if desktop::lists(&mount.point) && desktop::can_hide() {
        config.mount_options.push(MountOption::CUSTOM(desktop::HIDE.into()));
    }
    let connection = Arc::new(OnceLock::new());
    let (adapter, covered) =
        (Adapter::new(filesystem, connection.clone()), std::fs::File::open(&mount.point)?);
    let session =
        Session::new(adapter, &mount.point, &config).context(|| "/dev/fuse or fusermount3")?;
    point::close(&covered);
    drop(covered);
    tracing::info!(point = %mount.point.display(), "mounted");
    let burst = Mutex::new(Burst::new(session.as_fd().try_clone_to_owned()?));
    let _ = connection.set(Connection { notifier: session.notifier(), burst });
    let mount = mount.clone();
    std::thread::Builder::new().spawn(move || end_on(signals, &mount))?;
    // Standard input is the lock on the mount point's directory.
    rustix::fs::flock(std::io::stdin(), rustix::fs::FlockOperation::Unlock)?;
    let _ = writeln!(std::io::stdout(), "{READY}");
    let served = session.run();
    std::mem::forget(ENDING.lock());
    tracing::info!("unmounted");
    Ok(served?)
}

/// Leaves neither a dead mount nor an empty directory. All that was answered is in the journal.
fn end_on(mut signals: Signals, mount: &Mount) {
    let signal = signals.forever().next();
    let _ending = ENDING.lock();
    tracing::info!(signal, "ending on a signal");
    let ended = mount.detach(true).and_then(|()| point::release(&mount.point));
    if let Err(error) = &ended {
        tracing::error!("{error}");
    }
    std::process::exit(ended.is_err().into());
}
