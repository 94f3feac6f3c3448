//! Properties of the journal, on a filesystem that is not mounted.

mod checkpoints;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use bstr::BString;
use fastrand::Rng;
use rustix::fs::XattrFlags;

use super::record::InodeAttributes;
use super::*;
use crate::{Hash, Scope, State, path, pin};

const NAMES: [&[u8]; 5] = [b"a", b"b", b"c", b"d", b"e"];
const TREE: &str = "git init -q; mkdir -p a/b c/a; seq 9000 >a/a; seq 90000 >b; echo >a/b/c
    ln a/a c/b; ln a/a d; ln -s b e";

struct LayerFixture {
    _scratch: tempfile::TempDir,
    workspace: PathBuf,
    state: State,
    snapshot: Hash,
}

#[derive(Debug, Clone, PartialEq)]
struct SeenInode {
    id: InodeId,
    parent: Option<InodeId>,
    nlink: u32,
    attributes: InodeAttributes,
    xattrs: crate::stat::Xattrs,
    content: Option<Hash>,
}

impl LayerFixture {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let workspace = scratch.path().join("repo");
        fs::create_dir(&workspace).unwrap();
        let state = State { dir: scratch.path().join("state") };
        state.create(&workspace).unwrap();
        let mut fixture = Self { _scratch: scratch, workspace, state, snapshot: Hash::default() };
        fixture.pin_after(TREE);
        fixture
    }

    fn pin_after(&mut self, script: &str) {
        let mut sh = Command::new("sh");
        assert!(sh.args(["-ec", script]).current_dir(&self.workspace).status().unwrap().success());
        let options = pin::Options::new(Scope::single(&self.workspace));
        self.snapshot = pin::pin(&self.state, &options, &Default::default()).unwrap().id;
    }

    fn open(&self, name: impl ToString) -> Filesystem {
        let layer = Layer::named(&self.state, &name.to_string());
        fs::create_dir_all(&layer.dir).unwrap();
        Filesystem::open(&self.state, self.snapshot, layer).unwrap()
    }
}

/// Every path outside `.git`, the root's too.
fn paths(filesystem: &Filesystem) -> BTreeMap<BString, InodeId> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![(BString::default(), 0)]);
    while let Some((path, id)) = pending.pop() {
        let children = filesystem.tree.list(id, 0).filter(|(_, name, _)| *name != b".git");
        pending.extend(children.map(|(_, name, id)| (path::join(&path, name), id)));
        found.insert(path, id);
    }
    found
}

fn look(filesystem: &mut Filesystem) -> BTreeMap<BString, SeenInode> {
    let paths = paths(filesystem);
    let see = |(path, id)| {
        let Inode { nlink, attributes, .. } = filesystem.inode(id).unwrap();
        let parent = attributes.is_dir().then(|| filesystem.tree.parent(id));
        let content = parent.is_none().then(|| Hash::of(&filesystem.read(id, 0, !0).unwrap()));
        (
            path,
            SeenInode {
                id,
                parent,
                nlink,
                attributes,
                xattrs: filesystem.tree.xattrs(id),
                content,
            },
        )
    };
    paths.into_iter().map(see).collect()
}

/// One request that the kernel could send, with writes of up to `most` bytes. It may be refused.
fn step(filesystem: &mut Filesystem, rng: &mut Rng, most: usize) {
    let all = paths(filesystem);
    let is = |kind: u32, id: InodeId| filesystem.tree.attributes(id).mode & libc::S_IFMT == kind;
    let mut pick = |kind| {
        let fitting: Vec<_> = all.iter().filter(|(_, id)| is(kind, **id)).collect();
        rng.choice(fitting).map(|(path, id)| (path, *id))
    };
    let [(from_path, from), (to_path, to)] = [(); 2].map(|()| pick(libc::S_IFDIR).unwrap());
    let file = pick(libc::S_IFREG).map(|(_, id)| id);
    let [name, new_name] = [(); 2].map(|()| rng.choice(NAMES).unwrap());
    let (old, new) = (path::join(from_path, name), path::join(to_path, new_name));
    let nested = path::below(&old, &new).or(path::below(&new, &old)).is_some();
    let (offset, length) = (rng.u64(..60_000), rng.usize(1..most));
    let _ = match (rng.u8(..12), file) {
        (0 | 1, _) => {
            let mode = rng.choice([libc::S_IFREG, libc::S_IFDIR]).unwrap() | 0o755;
            filesystem.create(to, Some(name), Creation { mode, ..Creation::default() }).map(drop)
        }
        (2, _) => filesystem.remove(from, name),
        (3 | 4, _) if !nested => {
            let how = rng.choice([Rename::Replace, Rename::NoReplace, Rename::Exchange]).unwrap();
            filesystem.rename((from, name), (to, new_name), how)
        }
        (5, Some(id)) => filesystem.link(id, to, name).map(drop),
        (6 | 7, Some(id)) => filesystem.write(id, offset, &vec![rng.u8(1..); length]),
        (8, Some(id)) => {
            let size = rng.choice([0, offset]);
            filesystem
                .change(id, AttributeChanges { size, ..AttributeChanges::default() })
                .map(drop)
        }
        (9, Some(id)) => filesystem.allocate(id, offset, length as u64, rng.bool(), rng.bool()),
        (10, _) => {
            let value = rng.bool().then_some(name);
            filesystem.set_xattr(file.unwrap_or(to), b"user.k", value, XattrFlags::empty())
        }
        _ => Ok(()),
    };
    for id in all.into_values().filter(|_| rng.bool()) {
        filesystem.lookups.insert(id, 1);
        filesystem.forget(id, 1);
    }
}

#[test]
fn compacting_and_reopening_keep_the_tree() {
    let fixture = LayerFixture::new();
    for seed in 0..8 {
        let (mut rng, mut filesystem) = (Rng::with_seed(seed), fixture.open(seed));
        for round in 0..6 {
            (0..40).for_each(|_| step(&mut filesystem, &mut rng, 200_000));
            let before = look(&mut filesystem);
            if rng.u8(..4) > 0 {
                compact::compact(&filesystem.layer, &mut filesystem.tree, &mut filesystem.journal)
                    .unwrap();
                assert_eq!(look(&mut filesystem), before, "seed {seed}, round {round}");
            }
            let mut reopened = fixture.open(seed);
            assert_eq!(look(&mut reopened), before, "seed {seed}, round {round}, reopened");
            if rng.bool() {
                filesystem = reopened;
            }
        }
    }
}

#[test]
fn a_journal_cut_at_any_length_gives_the_tree_after_its_last_whole_request() {
    let fixture = LayerFixture::new();
    let (mut rng, mut filesystem) = (Rng::with_seed(1), fixture.open("whole"));
    let mut trees = BTreeMap::from([(0, look(&mut filesystem))]);
    for _ in 0..30 {
        step(&mut filesystem, &mut rng, 20);
        trees.insert(filesystem.journal.length as usize, look(&mut filesystem));
    }
    assert!(trees.len() > 10);
    let whole = fs::read(filesystem.layer.journal()).unwrap();
    let cut = fixture.open("cut").layer.journal();
    for length in 0..=whole.len() {
        fs::write(&cut, &whole[..length]).unwrap();
        let expected = trees.range(..=length).next_back().unwrap().1;
        assert_eq!(&look(&mut fixture.open("cut")), expected, "cut at {length}");
    }
}

#[test]
fn rewriting_small_files_for_ever_keeps_the_journal_bounded() {
    let fixture = LayerFixture::new();
    let mut filesystem = fixture.open("churn");
    let new = Creation { mode: libc::S_IFREG | 0o644, ..Creation::default() };
    let id = filesystem.create(0, Some(b"log"), new).unwrap().id;
    for _ in 0..400 {
        filesystem
            .change(id, AttributeChanges { size: Some(0), ..AttributeChanges::default() })
            .unwrap();
        filesystem.write(id, 0, &[7; 200_000]).unwrap();
    }
    assert!(filesystem.journal.length < 20_000_000, "{}", filesystem.journal.length);
    assert_eq!(fixture.open("churn").read(id, 0, !0).unwrap(), [7; 200_000][..]);
}
