//! A workspace's state directory, and where each thing lives in it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::path::{as_bytes, as_path};
use crate::{Context, Error, Hash, Result, durable};

const PARTS: [&str; 6] = ["store", "snapshots", "layers", "changes", "tasks", "landing"];
/// The parts that tasks work in. They may be symlinks into the annex.
const WORKPLACES: [&str; 2] = ["views", "tmp"];
/// In the home directory.
const ANNEX: &str = "iop-views";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    #[serde(with = "crate::path::os_text")]
    pub dir: PathBuf,
}

impl State {
    /// The state of a workspace, which is given as a canonical path. Nothing is created.
    pub fn of(workspace: &Path) -> Result<Self> {
        let name = workspace.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
        let digest = Hash::of(as_bytes(workspace)).to_string();
        Ok(Self { dir: Self::home()?.join(format!("{name}-{}", &digest[..12])) })
    }

    /// The state that holds `path`, such as a directory in a view, with its workspace.
    pub fn holding(path: &Path) -> Option<(Self, PathBuf)> {
        let views = path.ancestors().filter(|dir| dir.ends_with("views"));
        views.filter_map(Path::parent).find_map(|dir| {
            let state = Self { dir: fs::read_link(dir.join("state")).unwrap_or(dir.to_owned()) };
            let workspace = state.workspace().filter(|_| state.store().is_dir())?;
            Some((state, workspace))
        })
    }

    /// The directory of all workspaces' state.
    pub fn home() -> Result<PathBuf> {
        let variable = |name: &str| std::env::var_os(name).filter(|it| !it.is_empty());
        let home = variable("IOP_STATE_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(Path::new(&variable("XDG_STATE_HOME")?).join("iop-agent")))
            .or_else(|| Some(std::env::home_dir()?.join(".local/state/iop-agent")))
            .ok_or_else(|| Error::new("there is no home directory").hint("set IOP_STATE_DIR"))?;
        let home = std::path::absolute(&home).at("resolve", &home)?;
        // Mounts and the guard compare paths, so resolve the part that exists.
        let resolved = home.ancestors().find_map(|dir| {
            let rest = as_bytes(home.strip_prefix(dir).ok()?);
            Some(crate::path::under(&dir.canonicalize().ok()?, rest))
        });
        Ok(resolved.unwrap_or(home))
    }

    /// Makes whatever is missing.
    pub fn create(&self, workspace: &Path) -> Result<()> {
        let make = |dir: &Path| {
            DirBuilder::new().recursive(true).mode(0o700).create(dir).at("create", dir)
        };
        let is_new = self.workspace().is_none();
        if is_new {
            PARTS.iter().try_for_each(|part| make(&self.dir.join(part)))?;
            if let Some(annex) = self.annex().filter(|annex| make(annex).is_ok()) {
                // Two commands may be here at once, and make the same links.
                let _ = WORKPLACES.map(|part| symlink(annex.join(part), self.dir.join(part)));
            }
        }
        for dir in [self.views(), self.scratch()].into_iter().filter(|dir| !dir.is_dir()) {
            make(&dir)?;
            if !dir.starts_with(&self.dir) {
                let _ = symlink(&self.dir, dir.with_file_name("state"));
            }
        }
        if is_new {
            durable::write(&self.dir.join("workspace"), as_bytes(workspace))?;
            durable::sync(&self.dir.join(".."))?;
        }
        Ok(())
    }

    /// Where tasks work if the state is below a dot directory, as it is by default. Web frameworks
    /// and glob libraries take every file below one for hidden, so tests would fail in a view there.
    fn annex(&self) -> Option<PathBuf> {
        let is_hidden =
            |path: &Path| path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_usual = self.dir.parent()? == Self::home().ok()?;
        let chosen = std::env::var_os("IOP_STATE_DIR").is_some_and(|it| !it.is_empty());
        let annex =
            std::env::home_dir()?.canonicalize().ok()?.join(ANNEX).join(self.dir.file_name()?);
        (!chosen && is_usual && is_hidden(&self.dir) && !is_hidden(&annex)).then_some(annex)
    }

    fn workplace(&self, part: &str) -> PathBuf {
        let path = self.dir.join(part);
        fs::read_link(&path).unwrap_or(path)
    }

    /// The workspace that this state belongs to, once it has been created.
    pub fn workspace(&self) -> Option<PathBuf> {
        fs::read(self.dir.join("workspace")).ok().map(|bytes| as_path(&bytes).to_owned())
    }

    pub fn store(&self) -> PathBuf {
        self.dir.join("store")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.dir.join("snapshots")
    }

    pub fn layers(&self) -> PathBuf {
        self.dir.join("layers")
    }

    pub fn views(&self) -> PathBuf {
        self.workplace("views")
    }

    pub fn change_sets(&self) -> PathBuf {
        self.dir.join("changes")
    }

    /// Logs and other evidence, a directory for each task.
    pub fn tasks(&self) -> PathBuf {
        self.dir.join("tasks")
    }

    /// Each view's `TMPDIR` and build outputs.
    pub fn scratch(&self) -> PathBuf {
        self.workplace("tmp")
    }

    pub fn landing(&self) -> PathBuf {
        self.dir.join("landing")
    }
}
