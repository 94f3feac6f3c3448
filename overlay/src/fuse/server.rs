//! The server process of one view.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use fuser::{Config, MountOption, Session, SessionACL};

use super::Mount;
use super::adapter::Adapter;
use crate::layer::Filesystem;
use crate::{Context, Result, Snapshot, sys};

pub(super) const ARGUMENT: &str = "__serve";
pub(super) const READY: &str = "ready";

/// Becomes a server and never returns, if this process was started as one.
pub fn helper() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let mount = serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes());
    let served = mount.map_err(Into::into).and_then(|mount| serve(&mount));
    if let Err(error) = &served {
        let _ = writeln!(std::io::stdout(), "{error}");
    }
    std::process::exit(served.is_err().into());
}

fn serve(mount: &Mount) -> Result<()> {
    // The view outlives its maker, and must keep none of that process's pipes open.
    sys::close_inherited();
    rustix::process::setsid()?;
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
    let notifier = Arc::new(OnceLock::new());
    let adapter = Adapter::new(filesystem, notifier.clone());
    let session = Session::new(adapter, &mount.point, &config).context(|| "FUSE")?;
    let _ = notifier.set(session.notifier());
    let _ = writeln!(std::io::stdout(), "{READY}");
    Ok(session.run()?)
}
