//! What a path of the task's is called outside it.

use std::path::{Path, PathBuf};

use crate::mount_table;
use crate::places::{is_inside, rebase, resolved};
use crate::sandbox::{Guard, Sandbox};
use crate::substitutes::Substitutes;
use iop_base::{Error, Result};

pub(super) struct BindSources {
    pub sandbox: Sandbox,
    pub substitutes: Substitutes,
    /// Each engine's socket, and the proxy's for it.
    pub sockets: Vec<(PathBuf, PathBuf)>,
}

/// One mount for the engine to make.
#[derive(Debug, PartialEq)]
pub(super) struct HostBind {
    pub source: PathBuf,
    /// Its place below the target that was asked for. Empty for the first.
    pub below: PathBuf,
    pub read_only: bool,
}

impl BindSources {
    /// The mounts that show a container what the task sees at `source`.
    pub fn binds(&self, source: &Path) -> Result<Vec<HostBind>> {
        let sandbox = &self.sandbox;
        let only =
            |source, read_only| Ok(vec![HostBind { source, below: PathBuf::new(), read_only }]);
        let in_view = sandbox.in_view(source);
        // The view's symlinks count, and only a namespace has those at the workspace's path.
        let seen = resolved(
            in_view.as_deref().filter(|_| sandbox.guard != Guard::Namespace).unwrap_or(source),
        );
        let path = sandbox.in_view(&seen).unwrap_or(seen);
        let refuse = |cause: &str, fix: &str| {
            Err(Error::new(format!("{} {cause}", source.display())).hint(fix))
        };

        if let Some((_, proxy)) =
            self.sockets.iter().find(|(real, proxy)| [real, proxy].contains(&&path))
        {
            return only(proxy.clone(), false);
        }
        if let Some(real) =
            sandbox.shares.iter().find_map(|(real, shown)| rebase(&path, shown, real))
        {
            return only(real, true);
        }
        if self.is_own(&path) {
            let shares = sandbox.shares.iter().filter(|_| sandbox.guard == Guard::Namespace);
            let shares = shares.filter_map(|(real, placeholder)| {
                let below = placeholder.strip_prefix(&path).ok()?.into();
                Some(HostBind { source: real.clone(), below, read_only: true })
            });
            return Ok(only(path.clone(), false)?.into_iter().chain(shares).collect());
        }
        if sandbox.shows.iter().any(|(_, shown)| shown.starts_with(&path)) {
            return refuse(
                "holds the real workspace",
                "mount the workspace itself, or a path inside it",
            );
        }
        if sandbox.hidden.iter().any(|it| it.starts_with(&path) || path.starts_with(it)) {
            return refuse(
                "leads to other tasks' views",
                "mount the workspace itself, or a path inside it",
            );
        }
        if self.substitutes.copied_on_write.iter().any(|it| path.starts_with(&it.path)) {
            return refuse(
                "holds installs that only this task sees",
                "install into the image, or into the workspace",
            );
        }
        let mut binds = self.substitutes.binds.iter().rev();
        let own = binds.find_map(|(own, shown)| rebase(&path, shown, own));
        let read_only = is_inside(&path, &sandbox.read_only) || path.starts_with(&sandbox.state);
        only(own.unwrap_or_else(|| if in_view.is_some() { path } else { source.into() }), read_only)
    }

    fn is_own(&self, path: &Path) -> bool {
        let in_view = self.sandbox.shows.iter().any(|(view, _)| path.starts_with(view));
        in_view || is_inside(path, &self.sandbox.own)
    }

    /// Refuses something that exists already and has `source` mounted, if that is a tree of the
    /// user's or of another task's. `what` names it.
    pub fn check_mounted(&self, what: &str, source: &Path) -> Result<()> {
        // Docker Desktop reports the path in its virtual machine.
        let source =
            rebase(source, "/host_mnt".as_ref(), "/".as_ref()).unwrap_or_else(|| source.into());
        let sandbox = &self.sandbox;
        let is_shared = sandbox.shares.iter().any(|(real, _)| source.starts_with(real));
        let is_foreign = |path: &Path| {
            let shown = sandbox.shows.iter().map(|(_, shown)| shown);
            !self.is_own(path)
                && shown
                    .chain(&sandbox.hidden)
                    .any(|it| it.starts_with(path) || path.starts_with(it))
        };
        if is_shared
            || !source.is_absolute()
            || !(is_foreign(&source) || is_foreign(&resolved(&source)))
        {
            return Ok(());
        }
        Err(Error::new(format!(
            "{what} has {} mounted, which is not this task's view",
            source.display()
        ))
        .hint(
            "have the task make its own, as `docker compose up` does, or reach it over the network",
        ))
    }

    /// Refuses `source` if it is in a mount that the engine cannot use. `engine` is its process,
    /// which is 0 or `None` where this process cannot see it.
    pub fn check_reach(&self, source: &Path, engine: Option<i32>, is_foreign: bool) -> Result<()> {
        if !self.is_own(source) {
            return Ok(());
        }
        let mounts =
            mount_table::of("self")?.into_iter().filter(|it| source.starts_with(&it.point));
        let Some(view) = mounts.max_by_key(|it| it.point.as_os_str().len()).filter(|it| it.is_fuse)
        else {
            return Ok(());
        };
        if is_foreign && !view.allows_others {
            return Err(Error::new(
                "the engine runs as root, and only you can open the task's view",
            )
            .hint(
                "run `echo user_allow_other | sudo tee -a /etc/fuse.conf` once, and set \
                 `allow_other = true` in iop.toml; or use a rootless engine",
            ));
        }
        let is_seen = match engine.and_then(|pid| mount_table::of(pid).ok()) {
            Some(mounts) => mounts.iter().any(|it| it.device == view.device),
            None => view.propagates,
        };
        is_seen.then_some(()).ok_or_else(|| {
            Error::new("the engine does not see the task's view, and would mount an empty directory").hint(
                "run `sudo mount --make-rshared /` and restart the engine (`podman system migrate`), \
                 or set `isolation = \"clone\"` in iop.toml",
            )
        })
    }
}
