//! What a view is made of, and where its parts are.

use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::PathBuf;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::fuse::Mount;
use crate::layer::{Checkpoint, Layer};
use crate::{Context, Error, Hash, Result, Snapshot, State, path};

pub(crate) const RECORD: &str = ".iop-view";
const FORMAT: u32 = 1;

/// What keeps a view apart from the workspace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backing {
    Overlay,
    Clone,
    Worktree,
}

/// It lives in the view's directory, so one rename replaces a view and its record together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ViewRecord {
    format: u32,
    pub snapshot: Hash,
    /// The maker's own mark of when the snapshot was pinned.
    pub mark: u64,
    pub backing: Backing,
    pub layer: String,
    pub allow_other: bool,
    /// For a view that stands on a checkpoint: the first layer of that line of views.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) origin: Option<String>,
    /// The view's name in its directory.
    #[serde(with = "path::text")]
    root: BString,
    /// The workspace's tree path.
    #[serde(with = "path::text")]
    workspace: BString,
}

impl ViewRecord {
    pub(super) fn new(snapshot: &Snapshot, mark: u64, backing: Backing, allow_other: bool) -> Self {
        let scope = snapshot.scope();
        let root = scope.base.file_name().unwrap_or("root".as_ref());
        Self {
            format: FORMAT,
            snapshot: snapshot.id,
            mark,
            backing,
            layer: format!("{:016x}", crate::unique()),
            allow_other,
            origin: None,
            root: path::as_bytes(root.as_ref()).into(),
            workspace: scope.workspace.clone(),
        }
    }

    /// The layer that this view began as. A rewind or a fork has the origin of its checkpoint.
    pub fn origin(&self) -> &str {
        self.origin.as_deref().unwrap_or(&self.layer)
    }
}

/// What a checkpoint remembers of its view.
#[derive(Serialize, Deserialize)]
pub(super) struct SealedView {
    pub record: ViewRecord,
    pub is_whole: bool,
    pub worktrees: Vec<SealedWorktree>,
}

/// The part of a linked worktree that is in the real repository.
#[derive(Serialize, Deserialize)]
pub(crate) struct SealedWorktree {
    pub head: Option<String>,
    /// In hexadecimal.
    pub index: String,
}

impl SealedView {
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        Ok(serde_json::from_str(checkpoint.label())?)
    }
}

#[derive(Debug, Clone)]
pub struct View {
    pub state: State,
    pub name: String,
    pub record: ViewRecord,
}

impl View {
    pub fn open(state: &State, name: &str) -> Result<Option<Self>> {
        let path = state.views().join(name).join(RECORD);
        let json: serde_json::Value = match fs::read(&path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
            bytes => serde_json::from_slice(&bytes.at("read", &path)?).at("read", &path)?,
        };
        if let Some(format) = json["format"].as_u64().filter(|it| *it != u64::from(FORMAT)) {
            return Err(Error::newer_format(path.display(), format as u32, FORMAT));
        }
        let record = serde_json::from_value(json).at("read", &path)?;
        Ok(Some(Self { state: state.clone(), name: name.into(), record }))
    }

    pub fn all(state: &State) -> Result<Vec<Self>> {
        let entries = fs::read_dir(state.views()).at("list", state.views())?.flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter_map(|name| Self::open(state, &name).transpose()).collect()
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::open(&self.state, self.record.snapshot)
    }

    pub fn dir(&self) -> PathBuf {
        self.state.views().join(&self.name)
    }

    /// Where an overlay of this name is mounted, if not in the view's directory.
    pub(super) fn mount_dir(&self) -> Option<PathBuf> {
        self.state.mounts().map(|mounts| mounts.join(&self.name))
    }

    /// The directory that holds the root, and links to the workspace's neighbours.
    pub fn surroundings(&self) -> PathBuf {
        let is_mounted = self.record.backing == Backing::Overlay;
        is_mounted.then(|| self.mount_dir()).flatten().unwrap_or_else(|| self.dir())
    }

    /// Whether a name is that of a view which belongs to no task. No task's name starts so.
    ///
    /// Commands see a view's name in their paths. Projects' own tests fail below a name that starts
    /// with a dot, or that a URL or a pattern has to escape. So one that runs them starts with `--`.
    pub fn is_throwaway(name: &str) -> bool {
        name.starts_with('.') || name.starts_with("--")
    }

    /// Whether it is a throwaway view with this prefix, whatever that starts with.
    pub fn is_throwaway_like(&self, prefix: &str) -> bool {
        let [name, prefix] = [&self.name, prefix].map(|it| it.trim_start_matches(['.', '-']));
        Self::is_throwaway(&self.name) && name.starts_with(prefix)
    }

    /// Where the snapshot's root is. Tree paths are relative to this.
    pub fn root(&self) -> PathBuf {
        path::under(&self.surroundings(), &self.record.root)
    }

    /// Where the workspace is, and tasks start.
    pub fn path(&self) -> PathBuf {
        path::under(&self.root(), &self.record.workspace)
    }

    pub fn scratch(&self) -> PathBuf {
        self.state.scratch().join(&self.name)
    }

    pub fn layer(&self) -> Layer {
        Layer::named(&self.state, &self.record.layer)
    }

    pub(super) fn mount(&self) -> Option<Mount> {
        let ViewRecord { snapshot, allow_other, ref layer, .. } = self.record;
        let (state, layer, point) = (self.state.clone(), layer.clone(), self.root());
        let (home, is_for_others) = (self.dir(), Self::is_throwaway(&self.name));
        let mount = Mount { state, snapshot, layer, point, home, allow_other, is_for_others };
        (self.record.backing == Backing::Overlay).then_some(mount)
    }

    /// Where an overlay's servers log.
    pub fn server_log(&self) -> PathBuf {
        self.mount().map(|mount| mount.log()).unwrap_or_default()
    }

    /// Fails if the view was removed or replaced since it was opened.
    pub(super) fn require_current(&self) -> Result<()> {
        match Self::open(&self.state, &self.name)? {
            Some(view) if view.record.layer == self.record.layer => Ok(()),
            _ => {
                Err(Error::new(format!("the view {} was replaced or removed just now", self.name))
                    .hint("run this again"))
            }
        }
    }
}
