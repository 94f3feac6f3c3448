//! The namespace guard: a private mount namespace in which the workspace's path shows the view.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
    mount_change, mount_remount, move_mount, open_tree, unmount,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::mount_table;
use crate::places::{by_descriptor, is_inside};
use crate::sandbox::Sandbox;
use crate::substitutes::{CopyOnWrite, Substitutes};
use iop_base::{Context, Result, sys};

/// Moves this process, which has one thread, into the task's namespace.
pub(crate) fn enter(sandbox: &Sandbox, substitutes: &Substitutes) -> Result<()> {
    unshare().map_err(|error| error.hint(fix()))?;
    if geteuid().is_root() {
        drop_other_views(sandbox)?;
    }
    substitute(substitutes)?;
    // Shares come first, so that each copy of the view takes them along.
    for (real, placeholder) in &sandbox.shares {
        let shared =
            DetachedTree::copy(real).and_then(|tree| tree.read_only()?.attach(placeholder));
        shared.map_err(|error| error.hint("restore that path, or take it out of `share`"))?;
    }
    let own = sandbox.own.iter().map(|own| (own, own));
    let shows = sandbox.shows.iter().map(|(view, shown)| (view, shown));
    let (visible, read_only): (Vec<_>, Vec<_>) =
        sandbox.read_only.iter().partition(|path| is_inside(path, &sandbox.hidden));
    let visible =
        visible.into_iter().map(|path| Ok((DetachedTree::copy(path)?.read_only()?, path)));
    let writable = own.chain(shows).map(|(from, to)| Ok((DetachedTree::copy(from)?, to)));
    let uncovered = visible.chain(writable).collect::<Result<Vec<_>>>()?;

    for path in read_only.into_iter().chain([&sandbox.state]) {
        DetachedTree::copy(path)?.read_only()?.attach(path)?;
    }
    sandbox.hidden.iter().try_for_each(|hidden| cover(hidden))?;
    for (tree, path) in uncovered {
        if is_inside(path, &sandbox.hidden) {
            fs::create_dir_all(path).at("create", path)?;
        }
        tree.attach(path)?;
    }
    sandbox.hidden.iter().try_for_each(|hidden| seal(hidden))?;
    drop_capabilities()
}

fn substitute(substitutes: &Substitutes) -> Result<()> {
    for directory in &substitutes.copied_on_write {
        if let Err(error) = overlay(directory) {
            tracing::debug!("{error}; it is read-only instead");
            DetachedTree::copy(&directory.path)?.read_only()?.attach(&directory.path)?;
        }
    }
    // All are copied first, because a source may lie below an earlier one's place.
    let trees = substitutes.binds.iter().map(|(from, _)| DetachedTree::copy(from));
    let trees = trees.collect::<Result<Vec<_>>>()?;
    trees.into_iter().zip(&substitutes.binds).try_for_each(|(tree, (_, to))| tree.attach(to))
}

/// Mounts the kernel's overlayfs on a directory, with that directory as its lower layer.
fn overlay(directory: &CopyOnWrite) -> Result<()> {
    let CopyOnWrite { path, upper, work, without } = directory;
    let open =
        |path: &Path| fs::create_dir_all(path).and_then(|()| File::open(path)).at("open", path);
    let layers = [open(path)?, open(upper)?, open(work)?];
    // By descriptor, so that no character in a path needs quoting.
    let [lower, top, work] = layers.each_ref().map(|it| by_descriptor(it).display().to_string());
    // Without `volatile`, the end of every command would flush the state's whole filesystem.
    let options = format!("lowerdir={lower},upperdir={top},workdir={work},userxattr,volatile");
    mount("iop-agent", path, "overlay", MountFlags::empty(), &*CString::new(options)?)
        .at("overlay", path)?;
    if let Some(name) = without.filter(|name| !upper.join(name).exists()) {
        let _ = fs::remove_file(path.join(name));
    }
    Ok(())
}

/// Makes each kind of call that [`enter`] makes, on a directory that every machine has.
pub(crate) fn trial() -> Result<()> {
    let path = Path::new("/proc");
    unshare()?;
    DetachedTree::copy(path)?.read_only()?.attach(path)?;
    cover(path)?;
    seal(path)?;
    drop_capabilities()
}

/// What to change on this machine so that it allows the namespace.
pub(crate) fn fix() -> &'static str {
    let is = |setting: &str, value: &str| {
        fs::read_to_string(Path::new("/proc/sys").join(setting)).is_ok_and(|it| it.trim() == value)
    };
    if is("user/max_user_namespaces", "0") || is("user/max_mnt_namespaces", "0") {
        "raise the sysctls user.max_user_namespaces and user.max_mnt_namespaces above 0"
    } else if geteuid().is_root() || ["/.dockerenv", "/run/.containerenv"].iter().any(exists) {
        "start the container with `--cap-add SYS_ADMIN --security-opt apparmor=unconfined`; \
         the guard needs Linux 5.12"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces: run \
         `iop-agent doctor --apparmor-profile | sudo tee /etc/apparmor.d/iop-agent`, then \
         `sudo apparmor_parser -r /etc/apparmor.d/iop-agent`"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else {
        "run iop-agent on Linux 5.12 or later, outside any chroot or sandbox that denies namespaces"
    }
}

fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().exists()
}

/// Root gets no user namespace: in one, it would lose its powers over other users' files.
fn unshare() -> Result<()> {
    let (uid, gid) = (geteuid(), getegid());
    sys::unshare_mounts(!uid.is_root()).context(|| "cannot make a namespace")?;
    if !uid.is_root() {
        let same = |id: u32| format!("{id} {id} 1");
        for (path, text) in [
            ("/proc/self/setgroups", "deny".into()),
            ("/proc/self/uid_map", same(uid.as_raw())),
            ("/proc/self/gid_map", same(gid.as_raw())),
        ] {
            fs::write(path, text).at("write", path)?;
        }
    }
    // The host's mounts and unmounts still arrive; ours never leave.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .context(|| "cannot change mounts in a new namespace")
}

fn drop_capabilities() -> Result<()> {
    if geteuid().is_root() {
        return Ok(());
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .context(|| "cannot drop capabilities")
}

/// Unmounts this namespace's copies of other tasks' views, which would keep their servers alive.
fn drop_other_views(sandbox: &Sandbox) -> Result<()> {
    for point in mount_table::of("self")?.into_iter().map(|mount| mount.point) {
        let mut kept = sandbox.own.iter().chain(sandbox.shows.iter().map(|(view, _)| view));
        let needed = kept.any(|kept| kept.starts_with(&point) || point.starts_with(kept));
        if is_inside(&point, &sandbox.hidden) && !needed {
            // One that is locked, as under a rootless container, is left to `release`.
            let _ = unmount(&point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        }
    }
    Ok(())
}

const COVER: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Puts an empty directory over `path`.
fn cover(path: &Path) -> Result<()> {
    mount("iop-agent", path, "tmpfs", COVER, c"mode=0700").at("hide", path)
}

/// Makes a cover read-only, so that a write to it fails instead of vanishing.
fn seal(path: &Path) -> Result<()> {
    mount_remount(path, COVER | MountFlags::BIND | MountFlags::RDONLY, "").at("hide", path)
}

/// A copy of a path's mounts that is attached nowhere yet, so covering the path does not lose it.
struct DetachedTree<'a> {
    mounts: OwnedFd,
    source: &'a Path,
}

impl<'a> DetachedTree<'a> {
    fn copy(source: &'a Path) -> Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        Ok(Self { mounts: open_tree(CWD, source, flags).at("bind", source)?, source })
    }

    fn read_only(self) -> Result<Self> {
        sys::make_mounts_read_only(self.mounts.as_fd()).at("write-protect", self.source)?;
        Ok(self)
    }

    fn attach(self, at: &Path) -> Result<()> {
        move_mount(&self.mounts, "", CWD, at, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            .context(|| format!("cannot show {} at {}", self.source.display(), at.display()))
    }
}
