//! The repository's git settings. Its index and objects are not read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bstr::{BString, ByteSlice};
use gix::attrs::{Search, search::MetadataCollection};
use gix::diff::blob::Algorithm;
use gix::filter::plumbing as filter;
use gix::merge::blob::{self, builtin_driver::text::Labels};
use gix::merge::plumbing::tree;
use gix::worktree::stack::{State, state::Attributes, state::attributes::Source};
use gix::{glob::pattern::Case, worktree::Stack};
use iop_overlay::path::{as_bytes, as_path, join};
use iop_overlay::{Context, Kind, Result};
use tempfile::TempDir;

use super::Merge;
use super::convert::Converter;
use super::engine::Engine;
use super::objects::ID_KIND;
use super::overlap::{Overlap, parents};

/// Git's default for `merge.renameLimit`.
const RENAME_LIMIT: usize = 7000;

pub struct Settings {
    git: gix::Repository,
    attributes: Stack,
}

impl Settings {
    pub fn read(merge: &Merge, overlap: &Overlap) -> Result<Self> {
        let git = gix::open(merge.root).at("read the git settings of", merge.root)?;
        let attributes = attributes(&git, merge, overlap)?;
        Ok(Self { git, attributes })
    }

    pub fn converter(&self, merge: &Merge) -> Result<Converter> {
        let mut options = gix::filter::Pipeline::options(&self.git)?;
        options.crlf_roundtrip_check = filter::pipeline::CrlfRoundTripCheck::Skip;
        for driver in &mut options.drivers {
            for command in [&mut driver.clean, &mut driver.smudge, &mut driver.process] {
                let given = command.take().filter(|command| !command.is_empty());
                *command = given.map(|command| in_root(merge.root, &command));
            }
        }
        let mut converter =
            Converter::new(options, self.git.object_hash(), self.attributes.clone());
        converter.has_drivers = !self.drivers(merge.root).is_empty();
        Ok(converter)
    }

    pub fn engine<'a>(&self, merge: &Merge<'a>) -> Result<Engine<'a>> {
        let drivers = self.drivers(merge.root);
        let scratch = (!drivers.is_empty()).then(scratch).transpose()?;
        let mut options = self.options()?;
        options.blob_merge_command_ctx = gix::command::Context {
            worktree_dir: scratch.as_ref().map(|dir| dir.path().into()),
            ..Default::default()
        };
        let default_driver = self.git.config_snapshot().string("merge.default");
        let blobs = blob::Platform::new(
            blob::Pipeline::new(Default::default(), no_filter(), Default::default()),
            blob::pipeline::Mode::ToGit,
            self.attributes.clone(),
            drivers,
            blob::platform::Options { default_driver },
        );
        let labels = Labels {
            ancestor: Some("base".into()),
            current: Some(merge.labels.0.into()),
            other: Some(merge.labels.1.into()),
        };
        Ok(Engine { options, labels, blobs, similarity: similarity(merge.root), _scratch: scratch })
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

    fn drivers(&self, root: &Path) -> Vec<blob::Driver> {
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
            blob::Driver { name, command: in_root(root, &command), ..Default::default() }
        };
        commands.into_iter().map(driver).collect()
    }
}

/// The attributes of ours. gix's own stack would rank a nested file above `info/attributes`, so
/// the tree's files join the global ones, outermost first.
fn attributes(git: &gix::Repository, merge: &Merge, overlap: &Overlap) -> Result<Stack> {
    let mut names = MetadataCollection::default();
    let mut search = Search::new_globals(git.attribute_global_paths()?, &mut vec![], &mut names)?;
    let paths = overlap.sides.iter().flatten().map(|operation| &operation.at.path);
    let dirs: BTreeSet<&[u8]> = paths.flat_map(|it| parents(it)).chain([&b""[..]]).collect();
    for dir in dirs {
        let path = join(dir, b".gitattributes");
        if let Some(file) = merge.our_version(&path)?.filter(|it| it.kind != Kind::Symlink) {
            let (content, source) = (merge.contents.content(file.hash)?, as_path(&path).into());
            let (root, macros) = (Some(Path::new("")), dir.is_empty());
            search.add_patterns_buffer(&content, source, root, &mut names, macros)?;
        }
    }
    let info = git.common_dir().join("info/attributes");
    let fold = git.config_snapshot().boolean("core.ignoreCase").unwrap_or(false);
    let attributes = Attributes::new(search, Some(info), Source::IdMapping, names);
    Ok(stack(merge.root, attributes, if fold { Case::Fold } else { Case::Sensitive }))
}

fn stack(root: &Path, attributes: Attributes, case: Case) -> Stack {
    Stack::new(root, State::AttributesStack(attributes), case, Vec::new(), Vec::new())
}

/// What gix compares files with to find renames.
fn similarity(root: &Path) -> gix::diff::blob::Platform {
    use gix::diff::blob::{Pipeline, Platform};
    let pipeline = Pipeline::new(Default::default(), no_filter(), Vec::new(), Default::default());
    let attributes = stack(root, Attributes::default(), Case::Sensitive);
    Platform::new(Default::default(), pipeline, Default::default(), attributes)
}

fn no_filter() -> filter::Pipeline {
    filter::Pipeline::new(Default::default(), ID_KIND, Default::default())
}

/// A shell command that runs `command` where git would, and finds the repository from there.
fn in_root(root: &Path, command: &[u8]) -> BString {
    // The empty string keeps a `%` in the path from being read as a placeholder.
    let root = gix::quote::single(as_bytes(root)).replace("%", "%''");
    let start = b"unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR; cd -- ";
    [start, &root[..], b" || exit 129; ", command].concat().into()
}

/// A directory for a driver's three files. Their names reach the shell unquoted, as in git.
fn scratch() -> Result<TempDir> {
    let dir = std::env::temp_dir();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
    let usable = dir.is_absolute() && as_bytes(&dir).iter().all(plain);
    let dir = if usable { &dir } else { Path::new("/tmp") };
    TempDir::with_prefix_in("iop-merge-", dir).at("write in", dir)
}
