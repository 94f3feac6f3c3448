//! The variables that a task's command gets.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use super::{Guard, PORTS, Sandbox, pnpm, rebase, scratch};
use iop_base::{Context, Error, Result};

/// Settings that name a directory which a build writes, and which two trees cannot share.
const BUILD_OUTPUTS: &[&str] = &[
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_BUILD_TARGET_DIR",
    "CARGO_TARGET_DIR",
    "KBUILD_OUTPUT",
    "MIX_BUILD_PATH",
    "MIX_BUILD_ROOT",
    "MYPY_CACHE_DIR",
    "PYTHONPYCACHEPREFIX",
    "UV_PROJECT_ENVIRONMENT",
    "ZIG_LOCAL_CACHE_DIR",
];

/// Gives `command` the task's variables, and returns where it is to start.
pub(crate) fn set(sandbox: &Sandbox, command: &mut Command) -> Result<PathBuf> {
    for (name, value) in env::vars_os() {
        if let Some(value) = redirect(sandbox, &name, &value)? {
            command.env(name, value);
        }
    }
    let short = scratch::short_name(&sandbox.scratch);
    let tmp = short.join("tmp");
    fs::create_dir_all(&tmp).at("create", &tmp)?;
    for name in ["TMP", "TEMP"].into_iter().filter(|name| env::var_os(name).is_some()) {
        command.env(name, &tmp);
    }
    let cwd_in_view = sandbox.in_view(&sandbox.cwd).unwrap_or_else(|| sandbox.cwd.clone());
    let cwd = if sandbox.guard == Guard::Namespace { &sandbox.cwd } else { &cwd_in_view };
    command.env("TMPDIR", tmp).env("PWD", cwd).env("IOP_PORT", sandbox.port.to_string());

    set_daemon_addresses(sandbox, &short, command);
    pnpm::keep_store_outside(sandbox, &cwd_in_view, command);
    if env::var_os("UV_LINK_MODE").is_none() {
        // No hard link reaches from uv's cache into a view. It would copy anyway, with a warning.
        command.env("UV_LINK_MODE", "copy");
    }
    Ok(cwd.clone())
}

/// The task's value for an inherited variable, where it needs another.
fn redirect(sandbox: &Sandbox, name: &OsStr, value: &OsStr) -> Result<Option<OsString>> {
    if name.as_encoded_bytes().starts_with(b"IOP_") {
        return Ok(None);
    }
    if BUILD_OUTPUTS.iter().any(|output| name == *output) {
        return Ok(build_output(sandbox, name, value.as_ref()).map(Into::into));
    }
    let entries: Vec<_> = env::split_paths(value).map(|it| (to_view(sandbox, &it), it)).collect();
    match &entries[..] {
        [(moved, _)] => Ok(moved.clone().map(Into::into)),
        _ if entries.iter().all(|(moved, _)| moved.is_none()) => Ok(None),
        _ => env::join_paths(entries.into_iter().map(|(moved, entry)| moved.unwrap_or(entry)))
            .map(Some)
            .map_err(|_| {
                Error::new(format!("{} cannot name the view, whose path has a `:`", name.display()))
                    .hint("set IOP_STATE_DIR to a path without one")
            }),
    }
}

/// An output outside the workspace starts empty. The user's may hold builds of newer source than
/// the snapshot's, which a tool that goes by mtime would take for the task's.
fn build_output(sandbox: &Sandbox, name: &OsStr, path: &Path) -> Option<PathBuf> {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if path.is_relative() && !climbs {
        return None;
    }
    to_view(sandbox, path).or_else(|| Some(sandbox.scratch.join(name)))
}

/// Where the task finds `path`, if that is in the workspace, under whatever spelling.
fn to_view(sandbox: &Sandbox, path: &Path) -> Option<PathBuf> {
    if path.is_relative() {
        return None;
    }
    let climbs = path.components().any(|part| part == Component::ParentDir);
    let plain = if climbs { None } else { sandbox.in_view(path) };
    let in_view = plain.or_else(|| sandbox.in_view(&resolved(path)?))?;
    // Caches hold absolute paths, so keep to the name that the command knows its directory by.
    let mut names = sandbox.shows.iter().filter(|(_, shown)| sandbox.cwd.starts_with(shown));
    match names.find_map(|(view, shown)| rebase(&in_view, view, shown)) {
        Some(as_started) if sandbox.guard == Guard::Namespace => Some(as_started),
        _ => Some(in_view),
    }
}

/// `path` without symlinks, as far as it exists.
fn resolved(path: &Path) -> Option<PathBuf> {
    path.ancestors().find_map(|known| rebase(path, known, &known.canonicalize().ok()?))
}

/// A daemon that two tasks share would work in the first one's namespace, and end with that task.
/// Bazel and Turborepo need nothing: their addresses follow from the view's path.
fn set_daemon_addresses(sandbox: &Sandbox, short: &Path, command: &mut Command) {
    let key = scratch::key(&sandbox.scratch);
    let registry = "-Dorg.gradle.daemon.registry.base=";
    let mut gradle = env::var_os("GRADLE_OPTS").unwrap_or_default();
    gradle.extend([" \"".as_ref(), registry.as_ref(), short.as_os_str(), "/gradle\"".as_ref()]);
    command
        .env("GRADLE_OPTS", gradle)
        .env("MVND_DAEMON_STORAGE", short.join("mvnd"))
        .env("NX_SOCKET_DIR", short.join("nx"))
        .env("MSBUILDNODEHANDSHAKESALT", &key)
        .env("SharedCompilationId", &key)
        .env("SCCACHE_SERVER_UDS", short.join("sccache.sock"))
        .env("SCCACHE_SERVER_PORT", (sandbox.port + (PORTS - 1)).to_string())
        // sccache's cache on disk takes one server at a time.
        .env("SCCACHE_DIR", sandbox.scratch.join("sccache"));
}
