//! The variables that a task's command gets.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::places::{self, is_inside, rebase, resolved};
use crate::sandbox::{Guard, Sandbox};
use crate::substitutes::Substitutes;
use crate::tool_settings::ToolSettings;
use crate::{daemons, pnpm, scratch, translate};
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

/// Deletes the build outputs that a task keeps outside its view. Call it when the view goes back to
/// older files, which a tool that goes by mtime would take for built.
pub fn remove_build_outputs(scratch: &Path) -> Result<()> {
    let mut outputs = BUILD_OUTPUTS.iter().map(|name| scratch.join(name)).filter(|it| it.exists());
    outputs.try_for_each(|output| fs::remove_dir_all(&output).at("remove", &output))
}

/// Gives `command` the task's variables, and returns where it is to start. `short` is a short path
/// to the task's scratch directory.
pub(crate) fn set(
    sandbox: &Sandbox,
    short: &Path,
    command: &mut Command,
    substitutes: &mut Substitutes,
) -> Result<PathBuf> {
    let cwd_in_view = sandbox.cwd_in_view();
    let cwd = if sandbox.guard == Guard::Namespace { &sandbox.cwd } else { &cwd_in_view };
    let is_at_home = !is_inside(cwd, &sandbox.hidden) && *cwd != cwd_in_view;
    for (name, value) in env::vars_os() {
        if BUILD_OUTPUTS.iter().any(|output| name == *output) {
            command.envs(build_output(sandbox, &name, value.as_ref()).map(|path| (name, path)));
        } else if !is_at_home && !name.as_encoded_bytes().starts_with(b"IOP_") {
            command.envs(redirect(sandbox, &name, &value)?.map(|value| (name, value)));
        }
    }
    keep_cargo_outputs_apart(sandbox, cwd, command);
    let tmp = make_tmp(sandbox, short, substitutes)?;
    for name in ["TMP", "TEMP"].into_iter().filter(|name| env::var_os(name).is_some()) {
        command.env(name, &tmp);
    }
    // A user who reaches the workspace through a symlink has it under that name in their settings.
    let spelled = places::variable("PWD").filter(|it| is_at_home && resolved(it) == *cwd);
    command.env("PWD", spelled.as_ref().unwrap_or(cwd));
    command.env("TMPDIR", tmp).env("IOP_PORT", sandbox.port.to_string());
    command.env("COMPOSE_PROJECT_NAME", compose_project(sandbox));

    daemons::set_variables(sandbox, short, command)?;
    pnpm::keep_store_outside(sandbox, &cwd_in_view, command);
    if env::var_os("UV_LINK_MODE").is_none() {
        // No hard link reaches from uv's cache into a view. It would copy anyway, with a warning.
        command.env("UV_LINK_MODE", "copy");
    }
    Ok(cwd.clone())
}

/// The second path at which a namespace shows the scratch directory, and which `TMPDIR` is below.
pub fn scratch_mount_point(sandbox: &Sandbox) -> Option<PathBuf> {
    let short = (sandbox.guard == Guard::Namespace).then(|| scratch::short_name(&sandbox.scratch));
    // On a full disk the link will do.
    scratch::mount_point(&short.filter(|it| *it != sandbox.scratch)?).ok()
}

/// Returns the command's `TMPDIR`.
fn make_tmp(sandbox: &Sandbox, short: &Path, substitutes: &mut Substitutes) -> Result<PathBuf> {
    let tmp = short.join("tmp");
    fs::create_dir_all(&tmp).at("create", &tmp)?;
    let Some(point) = scratch_mount_point(sandbox) else { return Ok(tmp) };
    substitutes.binds.push((sandbox.scratch.clone(), point.clone()));
    Ok(point.join("tmp"))
}

/// A name that people can read in `docker ps`, and that no other view on the machine has.
fn compose_project(sandbox: &Sandbox) -> String {
    let name = sandbox.scratch.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(20).collect();
    format!("iop-{name}-{}", &scratch::key(&sandbox.scratch)[..10])
}

/// The task's value for an inherited variable, where it needs another.
fn redirect(sandbox: &Sandbox, name: &OsStr, value: &OsStr) -> Result<Option<OsString>> {
    let old = value.as_encoded_bytes();
    let new = translate::paths_in(name.as_encoded_bytes(), old, |path| to_view(sandbox, path));
    let colons = |text: &[u8]| text.iter().filter(|&&it| it == b':').count();
    if colons(old) > 0 && colons(&new) != colons(old) {
        return Err(Error::new(format!(
            "{} cannot name the view, whose path has a `:`",
            name.display()
        ))
        .hint("set IOP_STATE_DIR to a path without one"));
    }
    Ok((new != old).then(|| OsString::from_vec(new)))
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

/// As [`build_output`], for the directories that Cargo's settings files name.
fn keep_cargo_outputs_apart(sandbox: &Sandbox, cwd: &Path, command: &mut Command) {
    let homes = cwd.ancestors().map(|it| sandbox.in_view(it).unwrap_or(it.into()).join(".cargo"));
    let homes = homes.chain([places::or_in_home("CARGO_HOME", ".cargo")]).filter(|it| it.is_dir());
    let read = |home: PathBuf| {
        (ToolSettings::read(&["config", "config.toml"].map(|it| home.join(it))), home)
    };
    let settings: Vec<_> = homes.map(read).collect();
    for (key, name) in
        [("target-dir", "CARGO_BUILD_TARGET_DIR"), ("build-dir", "CARGO_BUILD_BUILD_DIR")]
    {
        let named = settings
            .iter()
            .find_map(|(it, home)| Some((it.path(&["build", key])?, home.parent()?)));
        let Some((path, base)) = named.filter(|_| env::var_os(name).is_none()) else { continue };
        let is_shared = match path.iter().next().and_then(OsStr::to_str) {
            Some("{workspace-root}") => false,
            Some("{cargo-cache-home}") => true,
            _ => {
                !sandbox.shows.iter().any(|(view, _)| resolved(&base.join(&path)).starts_with(view))
            }
        };
        if is_shared {
            command.env(
                name,
                to_view(sandbox, &base.join(path)).unwrap_or_else(|| sandbox.scratch.join(name)),
            );
        }
    }
}

/// Where the task finds `path`, if that is in the workspace, under whatever spelling.
fn to_view(sandbox: &Sandbox, path: &Path) -> Option<PathBuf> {
    if path.is_relative() {
        return None;
    }
    let climbs = path.components().any(|part| part == Component::ParentDir);
    let plain = if climbs { None } else { sandbox.in_view(path) };
    let in_view = plain.or_else(|| sandbox.in_view(&resolved(path)))?;
    // Caches hold absolute paths, so keep to the name that the command knows its directory by.
    let mut names = sandbox.shows.iter().filter(|(_, shown)| sandbox.cwd.starts_with(shown));
    match names.find_map(|(view, shown)| rebase(&in_view, view, shown)) {
        Some(as_started) if sandbox.guard == Guard::Namespace => Some(as_started),
        _ => Some(in_view),
    }
}
