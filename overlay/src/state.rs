//! A workspace's state directory, and where each thing lives in it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::path::{as_bytes, as_path};
use crate::{Context, Error, Hash, Result, durable};

const PARTS: [&str; 8] =
    ["store", "snapshots", "layers", "views", "changes", "tasks", "tmp", "landing"];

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
            let state = Self { dir: dir.to_owned() };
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

    pub fn create(&self, workspace: &Path) -> Result<()> {
        if self.workspace().is_some() {
            return Ok(());
        }
        for dir in PARTS.map(|part| self.dir.join(part)) {
            DirBuilder::new().recursive(true).mode(0o700).create(&dir).at("create", &dir)?;
        }
        durable::write(&self.dir.join("workspace"), as_bytes(workspace))?;
        durable::sync(&self.dir.join(".."))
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
        self.dir.join("views")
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
        self.dir.join("tmp")
    }

    pub fn landing(&self) -> PathBuf {
        self.dir.join("landing")
    }
}
