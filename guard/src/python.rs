//! Python environments that belong to the workspace and lie outside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use bstr::ByteSlice;
use iop_base::path::as_bytes;
use sha2::{Digest, Sha256};

use crate::places::{self, expand_home, variable};
use crate::sandbox::Sandbox;
use crate::substitutes::Substitutes;
use crate::tool_settings::ToolSettings;

/// Whether a task in this workspace may install into an environment that is not part of its view,
/// such as one that it makes. Such an install lasts only as long as that view's scratch directory.
pub fn has_outside_environment(workspace: &Path) -> bool {
    let is_outside = |path: &PathBuf| !places::resolved(path).starts_with(workspace);
    let has_manifest = MANIFESTS.iter().any(|it| workspace.join(it).exists());
    let in_use = |(tool, root): &(&str, PathBuf)| {
        has_manifest && (root.exists() || places::program(tool).is_some())
    };
    let managed = roots(workspace).into_iter().filter(in_use).map(|(_, root)| root);
    active().into_iter().chain(managed).any(|it| is_outside(&it))
}

/// The active environment, if an editable install makes it import the workspace's own source.
pub fn active_environment_on(workspace: &Path) -> Option<PathBuf> {
    let leads_there = |file: PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let is_link = name.ends_with(".pth")
            || name.ends_with(".egg-link")
            || name.starts_with("__editable__");
        let text = is_link.then(|| fs::read_to_string(&file).ok()).flatten().unwrap_or_default();
        text.split(['\n', '\r', '\'', '"']).any(|it| Path::new(it).starts_with(workspace))
    };
    active().into_iter().find(|environment| {
        let versions = list(&environment.join("lib")).into_iter();
        versions.flat_map(|it| list(&it.join("site-packages"))).any(leads_there)
    })
}

const MANIFESTS: [&str; 3] = ["pyproject.toml", "Pipfile", "hatch.toml"];

/// The environments that the user has activated. Conda's base is the machine's, not a project's.
pub(crate) fn active() -> Vec<PathBuf> {
    let is_named = env::var_os("CONDA_DEFAULT_ENV").is_some_and(|name| name != "base");
    let conda = variable("CONDA_PREFIX").filter(|_| is_named);
    variable("VIRTUAL_ENV").into_iter().chain(conda).collect()
}

/// The real path of the virtualenv that the user has activated.
pub fn active_virtualenv() -> Option<PathBuf> {
    let active = variable("VIRTUAL_ENV").filter(|it| it.join("pyvenv.cfg").is_file());
    active.map(|it| places::resolved(&it))
}

/// The environments to pin with a workspace: the active virtualenv, and those that poetry, pipenv
/// and hatch keep for it. Each directory comes with the names in it that are meant, or none for all.
/// `manifests` lists the workspace's files that have one of these names.
pub fn environments_of(
    workspace: &Path,
    manifests: impl FnOnce(&[&str]) -> Vec<PathBuf>,
) -> BTreeMap<PathBuf, Vec<String>> {
    let [poetry, pipenv, hatch, _] = roots(workspace).map(|(_, root)| root);
    let hatch = [list(&hatch.join("virtual")), list(&hatch)].concat();
    let (poetry, pipenv) = (list(&poetry), list(&pipenv));
    let is_ours = |environment: &PathBuf| {
        let project = fs::read_to_string(environment.join(".project")).unwrap_or_default();
        Path::new(project.trim_end()).starts_with(workspace)
    };
    let mut whole = Vec::from_iter(pipenv.into_iter().filter(is_ours).chain(active_virtualenv()));
    let mut found = BTreeMap::<_, Vec<_>>::new();
    if !poetry.is_empty() || !hatch.is_empty() {
        let manifests = manifests(&MANIFESTS);
        for id in manifests.iter().filter_map(|it| it.parent()).chain([workspace]).map(project_id) {
            let infix = format!("-{id}-py");
            let is_named = |it: &&PathBuf| as_bytes(it).contains_str(&infix);
            whole.extend(poetry.iter().filter(is_named).cloned());
            // By way of the directory above, since hatch could not delete one that is mounted on.
            for above in hatch.iter().filter(|it| it.join(&id).is_dir()) {
                found.entry(places::resolved(above)).or_default().push(id.clone());
            }
        }
    }
    for environment in whole.iter().map(|it| places::resolved(it)).filter(|it| it.is_dir()) {
        match found
            .iter_mut()
            .find_map(|(it, names)| Some((environment.strip_prefix(it).ok()?, names)))
        {
            Some((_, names)) if names.is_empty() => {}
            Some((below, names)) => {
                names.extend(below.iter().take(1).map(|it| it.to_string_lossy().into()))
            }
            None => drop(found.insert(environment, Vec::new())),
        }
    }
    found
}

/// How poetry and hatch tell one project's directory from another's.
fn project_id(project: &Path) -> String {
    BASE64_URL_SAFE.encode(&Sha256::digest(as_bytes(project))[..6])
}

fn list(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.is_absolute().then(|| fs::read_dir(directory).ok()).flatten();
    entries.into_iter().flatten().flatten().map(|it| it.path()).collect()
}

/// Shows the view's copies of the pinned environments. The whole directory of a tool's environments
/// is copied on write as well, so one that a task makes is its own too.
pub(crate) fn copy_on_write(sandbox: &Sandbox, substitutes: &mut Substitutes) {
    let project = sandbox.cwd_in_view();
    let has_manifest = || MANIFESTS.iter().any(|it| project.join(it).exists());
    for (tool, root) in roots(&project) {
        let is_missing = root.is_absolute() && !root.exists() && !sandbox.overlaps(&root);
        if is_missing && places::program(tool).is_some() && has_manifest() {
            // Where it cannot be made, the tool cannot make it either.
            let _ = fs::create_dir_all(&root);
        }
        substitutes.copy_on_write(sandbox, &root, None);
    }
    let is_to_show = |(own, real): &&(PathBuf, PathBuf)| {
        let mut uppers = substitutes.copied_on_write.iter();
        let was_made_here = uppers
            .any(|it| places::rebase(real, &it.path, &it.upper).is_some_and(|it| it.exists()));
        // The task may have put a symlink there, to what the guard is to keep it from.
        own.is_dir() && places::resolved(own) == *own && real.is_dir() && !was_made_here
    };
    let pinned = Vec::from_iter(sandbox.environments.iter().filter(is_to_show).cloned());
    for environment in active().iter().map(|it| places::resolved(it)) {
        if pinned.iter().all(|(_, real)| !environment.starts_with(real)) {
            substitutes.copy_on_write(sandbox, &environment, None);
        }
    }
    substitutes.binds.extend(pinned);
}

/// Each tool, and where it keeps its environments.
fn roots(project: &Path) -> [(&'static str, PathBuf); 4] {
    let (config, data) = (places::config_home(), places::data_home());
    let poetry_home = variable("POETRY_CONFIG_DIR").unwrap_or_else(|| config.join("pypoetry"));
    let poetry =
        ToolSettings::read(&[project.join("poetry.toml"), poetry_home.join("config.toml")]);
    let poetry_cache = variable("POETRY_CACHE_DIR").or_else(|| poetry.path(&["cache-dir"]));
    let poetry_cache = poetry_cache.unwrap_or_else(|| places::cache_home().join("pypoetry"));
    let poetry =
        variable("POETRY_VIRTUALENVS_PATH").or_else(|| poetry.path(&["virtualenvs", "path"]));
    let poetry = poetry.unwrap_or_else(|| "{cache-dir}/virtualenvs".into());
    let poetry = places::rebase(&poetry, "{cache-dir}".as_ref(), &poetry_cache).unwrap_or(poetry);

    let pipenv = env::var("WORKON_HOME").map(|it| expand_home(&it));
    let hatch = variable("HATCH_CONFIG").unwrap_or_else(|| config.join("hatch/config.toml"));
    let hatch = ToolSettings::read(&[hatch]);
    let hatch_data = variable("HATCH_DATA_DIR").or_else(|| hatch.path(&["dirs", "data"]));
    let hatch_default = hatch_data.unwrap_or_else(|| data.join("hatch")).join("env");
    let pdm = ToolSettings::read(&[project.join("pdm.toml"), config.join("pdm/config.toml")]);
    [
        ("poetry", poetry),
        ("pipenv", pipenv.unwrap_or_else(|_| data.join("virtualenvs"))),
        ("hatch", hatch.path(&["dirs", "env", "virtual"]).unwrap_or(hatch_default)),
        ("pdm", pdm.path(&["venv", "location"]).unwrap_or_else(|| data.join("pdm/venvs"))),
    ]
}
