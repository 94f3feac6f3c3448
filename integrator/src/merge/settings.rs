//! The repository's git settings. Its index and objects are not read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::diff::blob::Algorithm;
use gix::filter::plumbing as filter;
use gix::merge::blob::{self, builtin_driver::text::Labels};
use gix::merge::plumbing::tree;
use gix::worktree::stack::{State, state::Attributes};
use gix::{glob::pattern::Case, worktree::Stack};
use iop_overlay::git::{PathFilters, Repository, attribute_files, command_in};
use iop_overlay::path::as_bytes;
use iop_overlay::{Context, Kind, Result};
use tempfile::TempDir;

use super::RepositoryMerge;
use super::convert::ContentConverter;
use super::engine::TreeMerger;
use super::objects::ID_KIND;
use super::overlap::Overlap;

/// Git's default for `merge.renameLimit`.
const RENAME_LIMIT: usize = 7000;

pub struct MergeSettings {
    git: gix::Repository,
    /// The attribute files of ours.
    attributes: Vec<(BString, Bytes)>,
    /// The drivers and filters that the configuration defines run here. `None` if none applies.
    copy: Option<PathBuf>,
}

impl MergeSettings {
    pub fn read(
        merge: &RepositoryMerge,
        overlap: &Overlap,
        copy: &dyn Fn() -> Result<PathBuf>,
    ) -> Result<Self> {
        let git = Repository::open(merge.root)?.configured()?;
        let paths = || overlap.sides.iter().flatten().map(|operation| &operation.at.path[..]);
        let attributes = attribute_files(paths(), |path| {
            let file = merge.our_version(path)?.filter(|it| it.kind != Kind::Symlink);
            file.map(|it| merge.contents.content(it.hash)).transpose()
        })?;
        let mut settings = Self { git, attributes, copy: None };
        let (mut converter, drivers) = (settings.converter()?, settings.drivers());
        let default = settings.default_driver();
        for path in paths() {
            let named = converter.filters.states(path, ["merge"])?;
            let named = named[0].as_ref();
            let driver = named.as_bstr().or(default.as_ref().map(|it| it.as_bstr()));
            let rules = converter.rules(path)?;
            if converter.is_filtered(&rules)
                || drivers.iter().any(|it| Some(it.name.as_bstr()) == driver)
            {
                settings.copy = Some(copy()?);
                break;
            }
        }
        Ok(settings)
    }

    /// Where commands start. Without a copy none should, and one that does fails to get there.
    fn dir(&self) -> &Path {
        self.copy.as_deref().unwrap_or("/dev/null".as_ref())
    }

    fn default_driver(&self) -> Option<BString> {
        self.git.config_snapshot().string("merge.default")
    }

    pub fn converter(&self) -> Result<ContentConverter> {
        let filters = PathFilters::new(&self.git, &self.attributes, self.dir())?;
        Ok(ContentConverter { filters, has_drivers: self.copy.is_some() })
    }

    pub fn engine<'a>(
        &self,
        merge: &RepositoryMerge<'a>,
        attributes: Stack,
    ) -> Result<TreeMerger<'a>> {
        let drivers = self.drivers();
        let scratch = (!drivers.is_empty()).then(scratch).transpose()?;
        let mut options = self.options()?;
        options.blob_merge_command_ctx = gix::command::Context {
            worktree_dir: scratch.as_ref().map(|dir| dir.path().into()),
            ..Default::default()
        };
        let blobs = blob::Platform::new(
            blob::Pipeline::new(Default::default(), no_filter(), Default::default()),
            blob::pipeline::Mode::ToGit,
            attributes,
            drivers,
            blob::platform::Options { default_driver: self.default_driver() },
        );
        let labels = Labels {
            ancestor: Some("base".into()),
            current: Some(merge.labels.0.into()),
            other: Some(merge.labels.1.into()),
        };
        Ok(TreeMerger {
            options,
            labels,
            blobs,
            similarity: similarity(merge.root),
            _scratch: scratch,
        })
    }

    fn options(&self) -> Result<tree::Options> {
        let mut options: tree::Options = self.git.tree_merge_options()?.into();
        options.blob_merge.text.diff_algorithm = Algorithm::Histogram;
        let config = self.git.config_snapshot();
        let limit = config.integer("merge.renameLimit").or(config.integer("diff.renameLimit"));
        let limit = limit.and_then(|it| usize::try_from(it).ok()).filter(|&it| it > 0);
        if let Some(rewrites) = &mut options.rewrites {
            rewrites.limit = limit.unwrap_or(RENAME_LIMIT);
            rewrites.copies = None;
        }
        Ok(options)
    }

    fn drivers(&self) -> Vec<blob::Driver> {
        let config = self.git.config_snapshot();
        let mut commands = BTreeMap::<BString, Option<BString>>::new();
        for section in config.sections_by_name("merge").into_iter().flatten() {
            let name = section.header().subsection_name();
            if let Some(name) = name.filter(|_| gix::config::section::is_trusted(section.meta())) {
                let command = commands.entry(name.into()).or_default();
                *command = section.value("driver").or(command.take());
            }
        }
        let driver = |(name, command): (BString, Option<BString>)| {
            // Git refuses a driver that has no command. It must not pass as a clean merge.
            let command = command.filter(|it| !it.is_empty()).unwrap_or("exit 1".into());
            // Our own stdout carries results. A driver that crashes leaves a conflict.
            let command = [b"(", &command.replace("%%", "%")[..], b"\n) >&2 || exit 1"].concat();
            blob::Driver { name, command: command_in(self.dir(), &command), ..Default::default() }
        };
        commands.into_iter().map(driver).collect()
    }
}

/// What gix compares files with to find renames.
fn similarity(root: &Path) -> gix::diff::blob::Platform {
    use gix::diff::blob::{Pipeline, Platform};
    let pipeline = Pipeline::new(Default::default(), no_filter(), Vec::new(), Default::default());
    let attributes = Stack::new(
        root,
        State::AttributesStack(Attributes::default()),
        Case::Sensitive,
        vec![],
        vec![],
    );
    Platform::new(Default::default(), pipeline, Default::default(), attributes)
}

fn no_filter() -> filter::Pipeline {
    filter::Pipeline::new(Default::default(), ID_KIND, Default::default())
}

/// A directory for a driver's three files. Their names reach the shell unquoted, as in git.
fn scratch() -> Result<TempDir> {
    let dir = std::env::temp_dir();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
    let usable = dir.is_absolute() && as_bytes(&dir).iter().all(plain);
    let dir = if usable { &dir } else { Path::new("/tmp") };
    TempDir::with_prefix_in("iop-merge-", dir).at("write in", dir)
}
