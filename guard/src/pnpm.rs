//! Keeps pnpm's store out of the view.
//!
//! Unless it is told where its store is, pnpm starts a new one on each device that it cannot
//! hard-link to from its home, and a view is such a device.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::places;
use crate::sandbox::Sandbox;

/// The setting's names up to pnpm 10, and from 11 on.
const STORE_DIR: [&str; 2] = ["npm_config_store_dir", "pnpm_config_store_dir"];

pub(crate) fn keep_store_outside(sandbox: &Sandbox, cwd: &Path, command: &mut Command) {
    let in_view = |path: &&Path| sandbox.shows.iter().any(|(view, _)| path.starts_with(view));
    let locked = cwd.ancestors().take_while(in_view).find(|it| it.join("pnpm-lock.yaml").exists());
    // npm warns of the variable, so it is set only where pnpm may run.
    if locked.is_none() && places::program("pnpm").is_none() {
        return;
    }
    let project = locked.unwrap_or(cwd);
    if is_configured(project) {
        return;
    }
    if let Some(store) = store_in_use(project).or_else(default_store) {
        command.envs(STORE_DIR.map(|name| (name, &store)));
    }
}

/// Whether the user names a store, which a variable of ours would override.
fn is_configured(project: &Path) -> bool {
    let config = places::config_home();
    let files = [
        project.join(".npmrc"),
        project.join("pnpm-workspace.yaml"),
        places::home().join(".npmrc"),
        config.join("pnpm/rc"),
        config.join("pnpm/config.yaml"),
    ];
    env::vars_os().any(|(name, _)| STORE_DIR.iter().any(|it| name.eq_ignore_ascii_case(it)))
        || files.iter().filter_map(|file| fs::read_to_string(file).ok()).any(|text| {
            text.lines().any(|line| line.starts_with("store-dir") || line.starts_with("storeDir"))
        })
}

/// The store that `node_modules` came from. With any other, pnpm wants to start afresh.
fn store_in_use(project: &Path) -> Option<PathBuf> {
    // The file is YAML, which newer releases write as JSON.
    let record = fs::read_to_string(project.join("node_modules/.modules.yaml")).ok()?;
    let is_quoting = |it: char| matches!(it, ' ' | '"' | '\'' | ',' | ':');
    let value = record.lines().find_map(|it| it.trim_matches(is_quoting).strip_prefix("storeDir"));
    let versioned = Path::new(value?.trim_matches(is_quoting));
    versioned.parent().filter(|store| store.is_absolute() && store.is_dir()).map(Into::into)
}

fn default_store() -> Option<PathBuf> {
    let home = places::variable("PNPM_HOME").unwrap_or_else(|| places::data_home().join("pnpm"));
    home.is_absolute().then(|| home.join("store"))
}
