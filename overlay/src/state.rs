//! A workspace's state directory, and where each thing lives in it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::identity::TreeIdentity;
use crate::path::{as_bytes, as_path};
use crate::{Context, Error, Hash, Result, desktop, durable};

const PARTS: [&str; 6] = ["store", "snapshots", "layers", "changes", "tasks", "landing"];
/// The parts that tasks work in. They may be symlinks into the annex.
const WORKPLACES: [&str; 2] = ["views", "tmp"];
/// Holds the [`TreeIdentity`] of the working tree, as JSON.
const IDENTITY: &str = "identity";
/// In the home directory.
const ANNEX: &str = "iop-views";
/// A symlink, if overlays are mounted outside their views' directories.
const MOUNTS: &str = "mounts";
/// Where they then are. Nothing is stored there, because the system may clean it.
const OUT_OF_SIGHT: &str = "/var/tmp";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    #[serde(with = "crate::path::os_text")]
    pub dir: PathBuf,
}

impl State {
    /// The state of the working tree at a canonical path. Nothing is created.
    ///
    /// A state is named for the path where it began, and stays with its working tree. So the name
    /// may be taken by an earlier tree's, and a moved tree's state has to be searched for.
    pub fn of(workspace: &Path) -> Result<Self> {
        let (identity, home) = (TreeIdentity::of(workspace), Self::home()?);
        let mut named = Self::named_for(&home, workspace);
        let free = loop {
            match named.next().expect("numbers do not end") {
                state if state.workspace().is_none() => break state,
                state if state.is_at(workspace) && state.belongs_to(workspace) => return Ok(state),
                _ => {}
            }
        };
        let is_ours = |state: &Self| {
            let (Some(known), Some(was)) = (state.identity(), state.workspace()) else {
                return false;
            };
            // Where the original still stands, this is a copy.
            let has_moved = || was == workspace || !TreeIdentity::of(&was).resembles(&known);
            identity.is(&known) || identity.descends_from(&known) && has_moved()
        };
        let all = fs::read_dir(&home).into_iter().flatten().flatten();
        Ok(all.map(|entry| Self { dir: entry.path() }).find(is_ours).unwrap_or(free))
    }

    /// The directories that states which began at a path have, the earliest first.
    fn named_for(home: &Path, workspace: &Path) -> impl Iterator<Item = Self> {
        let name = workspace.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
        let first = format!("{name}-{}", &Hash::of(as_bytes(workspace)).to_string()[..12]);
        (1..).map(move |number| Self {
            dir: home.join(if number == 1 { first.clone() } else { format!("{first}-{number}") }),
        })
    }

    /// The states of other working trees that were last seen at this path.
    pub fn predecessors_at(&self, workspace: &Path) -> Vec<Self> {
        let all =
            fs::read_dir(self.dir.parent().unwrap_or(&self.dir)).into_iter().flatten().flatten();
        let others = all.map(|entry| Self { dir: entry.path() }).filter(|it| it != self);
        others.filter(|it| it.is_at(workspace)).collect()
    }

    fn is_at(&self, workspace: &Path) -> bool {
        self.workspace().as_deref() == Some(workspace)
    }

    fn identity(&self) -> Option<TreeIdentity> {
        serde_json::from_slice(&fs::read(self.dir.join(IDENTITY)).ok()?).ok()
    }

    /// Whether the working tree at a path is this state's. One that knows none takes any.
    pub fn belongs_to(&self, workspace: &Path) -> bool {
        self.identity().is_none_or(|known| TreeIdentity::of(workspace).resembles(&known))
    }

    /// Records that its working tree is at a path. If that is a new one, `follow` is called first.
    pub fn settle_at(&self, workspace: &Path, follow: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Some(was) = self.workspace().filter(|was| was != workspace) {
            if self.landing().join("journal").exists() {
                return Err(Error::new(format!("a landing in {} was interrupted", was.display()))
                    .hint("move the workspace back there, and run `iop-agent integrate recover` first"));
            }
            follow()?;
            durable::write(&self.dir.join("workspace"), as_bytes(workspace))?;
        }
        match TreeIdentity::of(workspace) {
            identity if self.identity().as_ref() == Some(&identity) => Ok(()),
            identity => durable::write(&self.dir.join(IDENTITY), &serde_json::to_vec(&identity)?),
        }
    }

    /// The state that is `path` or holds it in a view, with its workspace.
    pub fn holding(path: &Path) -> Option<(Self, PathBuf)> {
        let views = path.ancestors().filter(|dir| dir.ends_with("views"));
        let itself = Some(path).filter(|dir| dir.join("ledger.sqlite").exists());
        views.filter_map(Path::parent).chain(itself).find_map(|dir| {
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
                if desktop::lists(&annex)
                    && desktop::must_mount_elsewhere()
                    && let Ok(own) = iop_base::own_directory_in(OUT_OF_SIGHT)
                {
                    let name = Hash::of(as_bytes(&self.dir)).short().to_string();
                    let _ = symlink(own.join(name).join("views"), self.dir.join(MOUNTS));
                }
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

    /// Makes the directory of [`Self::mounts`], if there is to be one and it is missing.
    pub fn make_mounts(&self) -> Result<Option<PathBuf>> {
        let Some(mounts) = self.mounts() else { return Ok(None) };
        let made =
            iop_base::own_directory_in(OUT_OF_SIGHT).and_then(|_| fs::create_dir_all(&mounts));
        made.at("create", &mounts).map_err(|it| it.hint("remove what is in the way, as root"))?;
        let _ = symlink(&self.dir, mounts.with_file_name("state"));
        Ok(Some(mounts))
    }

    /// Where overlays are mounted, if a desktop would list them as drives in [`Self::views`].
    pub fn mounts(&self) -> Option<PathBuf> {
        fs::read_link(self.dir.join(MOUNTS)).ok()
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

    /// Symlinks to the workspace's neighbours, which views share.
    pub fn siblings(&self) -> PathBuf {
        self.dir.join("siblings")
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
