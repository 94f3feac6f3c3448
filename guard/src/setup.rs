//! Turns the supervisor's process into the place where its command runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{geteuid, getpid, set_child_subreaper};

use crate::containers::EngineProxy;
use crate::sandbox::{Guard, Sandbox};
use crate::substitutes::Substitutes;
use crate::{daemons, environment, landlock, namespace, places, python, scratch, ssh};
use iop_base::{Context, Error, Result};

const FUSE_SUPER_MAGIC: u32 = 0x6573_5546;

/// What lasts as long as the command.
pub(crate) struct Surroundings {
    _proxy: EngineProxy,
    substitutes: Substitutes,
}

/// This process has one thread.
pub(crate) fn enter(sandbox: &Sandbox, command: &mut Command) -> Result<Surroundings> {
    for directory in &sandbox.hidden {
        fs::create_dir_all(directory).at("create", directory)?;
    }
    let short = scratch::short_name(&sandbox.scratch);
    let mut substitutes = Substitutes::default();
    let cwd = environment::set(sandbox, &short, command, &mut substitutes)?;
    let mut proxy = EngineProxy::default();
    if sandbox.guard != Guard::Off {
        proxy = EngineProxy::listen(&short.join("run"), command, &mut substitutes)?;
    }
    // Only now, so that the proxy's helper is not among the processes that end with the command.
    set_child_subreaper(Some(getpid())).context(|| "cannot adopt the command's processes")?;
    match sandbox.guard {
        Guard::Namespace => {
            daemons::make_directories_private(sandbox, &mut substitutes)?;
            python::copy_on_write(sandbox, &mut substitutes);
            if !geteuid().is_root() {
                ssh::adopt_settings(sandbox, &mut substitutes)?;
            }
            tracing::debug!(?substitutes, "entering the namespace");
            namespace::enter(sandbox, &substitutes)?;
        }
        Guard::Landlock => {
            // The environments that tools keep by the project's path are the view's own here.
            let mut active = python::active();
            active.retain(|it| !sandbox.overlaps(&places::resolved(it)));
            landlock::enter(sandbox, &active)?;
        }
        Guard::Off => {}
        Guard::Auto => return Err(Error::new("no guard was chosen")),
    }
    std::env::set_current_dir(&cwd).at("enter", &cwd)?;
    // Another command may just be replacing the mount of a server that died.
    if sandbox.is_mounted && rustix::fs::statfs(".")?.f_type as u32 != FUSE_SUPER_MAGIC {
        return Err(Error::new("the view's server died").hint("run the command again"));
    }
    proxy.serve(sandbox, &substitutes)?;
    if sandbox.niceness > 0 && !sandbox.interactive {
        yield_to_others(sandbox.niceness);
    }
    Ok(Surroundings { _proxy: proxy, substitutes })
}

fn yield_to_others(steps: u8) {
    let Ok(niceness) = rustix::process::nice(steps.into()) else { return };
    // Where the kernel groups by session, a process's niceness counts only within its own. It lets
    // ordinary users set a session's ten times a second, over the whole machine.
    let is_refused = move || {
        let written = fs::write("/proc/self/autogroup", niceness.to_string());
        written.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    if is_refused() {
        let _ = std::thread::Builder::new().spawn(move || {
            while is_refused() {
                std::thread::sleep(Duration::from_millis(100));
            }
        });
    }
}

impl Drop for Surroundings {
    fn drop(&mut self) {
        for work in self.substitutes.copied_on_write.iter().map(|it| &it.work) {
            // overlayfs closes its directory to everybody.
            let _ = fs::set_permissions(work.join("work"), fs::Permissions::from_mode(0o700));
            let _ = fs::remove_dir_all(work);
        }
    }
}
