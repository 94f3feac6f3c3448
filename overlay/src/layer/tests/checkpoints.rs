//! Properties of seals, grafts and gc, on filesystems that are not mounted.

use std::collections::HashSet;

use super::*;
use crate::gc::{self, Sweep};
use crate::{disk, stat};

type TreeListing = BTreeMap<BString, SeenInode>;

impl LayerFixture {
    /// Starts the one layer that these tests use anew.
    fn start(&self, snapshot: Hash, checkpoints: [Option<&Checkpoint>; 2]) -> Filesystem {
        let layer = Layer::named(&self.state, "only");
        disk::remove_tree(&layer.dir).unwrap();
        fs::create_dir(&layer.dir).unwrap();
        Filesystem::start(&self.state, snapshot, layer, checkpoints).unwrap()
    }

    fn fork(&self, id: CheckpointId) -> Filesystem {
        let checkpoint = Checkpoint::open(&self.state, id).unwrap();
        self.start(checkpoint.snapshot(), [Some(&checkpoint), None])
    }

    fn graft(&self, id: CheckpointId, paths: &[&str]) -> Filesystem {
        let donor = Checkpoint::open(&self.state, id).unwrap();
        let mut filesystem = self.start(self.snapshot, [None, Some(&donor)]);
        filesystem.graft(&Vec::from_iter(paths.iter().map(|it| BString::from(*it)))).unwrap();
        filesystem
    }

    fn reopen(&self, filesystem: Filesystem) -> Filesystem {
        let (snapshot, layer) = (filesystem.tree.snapshot.id, filesystem.layer.clone());
        drop(filesystem);
        Filesystem::open(&self.state, snapshot, layer).unwrap()
    }

    /// Frees all but the roots, as if no process held anything.
    fn collect(&self, roots: impl IntoIterator<Item = CheckpointId>) {
        let (state, mut sweep) = (&self.state, Sweep::new(false));
        let roots = HashSet::from_iter(roots);
        sweep.erase = true;
        sweep.checkpoints(state, gc::unheld_checkpoints(state).unwrap(), &roots).unwrap();
        sweep.store(state, gc::unheld_snapshots(state).unwrap(), &HashSet::new()).unwrap();
    }

    /// Collects until `holds`. A child that another test is starting may briefly share our locks.
    fn collect_until(&self, root: CheckpointId, holds: impl Fn() -> bool) {
        let start = std::time::Instant::now();
        while (self.collect([root]), !holds()).1 {
            assert!(start.elapsed().as_secs() < 60, "gc never freed it");
        }
    }

    fn store_holds(&self, text: &str) -> bool {
        let packs = disk::entries(&self.state.store()).unwrap();
        packs.iter().any(|it| bstr::ByteSlice::contains_str(&*fs::read(it.path()).unwrap(), text))
    }
}

fn put(filesystem: &mut Filesystem, tree_path: &str, content: &[u8]) -> InodeId {
    let (dir, name) = path::split(tree_path.as_bytes());
    let dir = filesystem.tree.find(0, dir).unwrap();
    let _ = filesystem.remove(dir, name);
    let new = Creation { mode: libc::S_IFREG | 0o644, ..Creation::default() };
    let id = filesystem.create(dir, Some(name), new).unwrap().id;
    filesystem.write(id, 0, content).unwrap();
    id
}

fn get(filesystem: &mut Filesystem, tree_path: &str) -> Option<String> {
    let id = filesystem.tree.find(0, tree_path.as_bytes())?;
    Some(String::from_utf8(filesystem.read(id, 0, !0).unwrap().into()).unwrap())
}

/// What a graft promises: all but ids and link counts, of the paths below `roots` or of the others.
fn part(listing: &TreeListing, roots: &[&str], inside: bool) -> TreeListing {
    let is_inside = |it: &[u8]| roots.iter().any(|root| path::below(root.as_bytes(), it).is_some());
    let plain = |seen: &SeenInode| {
        let attributes = InodeAttributes { links: 0, ctime: 0, ..seen.attributes };
        SeenInode { id: 0, parent: None, nlink: 0, attributes, ..seen.clone() }
    };
    let paths = listing.iter().filter(|(path, _)| is_inside(path) == inside);
    paths.map(|(path, seen)| (path.clone(), plain(seen))).collect()
}

#[test]
fn random_seals_grafts_rewinds_kills_and_collections_keep_every_tree() {
    for seed in 0..4 {
        let (mut fixture, mut rng) = (LayerFixture::new(), Rng::with_seed(seed));
        fixture.pin_after("printf '/a\\n/b\\n/c\\n' >.gitignore");
        let mut filesystem = fixture.start(fixture.snapshot, [None; 2]);
        let mut kept: Vec<(CheckpointId, TreeListing)> = Vec::new();
        for round in 0..24 {
            let context = format!("seed {seed}, round {round}");
            (0..15).for_each(|_| step(&mut filesystem, &mut rng, 200_000));
            let mut expected = look(&mut filesystem);
            let earlier = rng.choice(&kept).cloned();
            match (rng.u8(..6), earlier) {
                (0, Some((id, listing))) => (filesystem, expected) = (fixture.fork(id), listing),
                (1 | 2, Some((id, listing))) => {
                    fixture
                        .pin_after(&format!("echo {round} >>a/a; echo >c/{round}; touch {round}"));
                    let roots = *rng.choice(&[&["a", "b"][..], &["c"], &["c", "a"]]).unwrap();
                    let bare = look(&mut fixture.start(fixture.snapshot, [None; 2]));
                    filesystem = fixture.graft(id, roots);
                    expected = look(&mut filesystem);
                    assert_eq!(
                        part(&expected, roots, true),
                        part(&listing, roots, true),
                        "{context}"
                    );
                    assert_eq!(
                        part(&expected, roots, false),
                        part(&bare, roots, false),
                        "{context}"
                    );
                }
                (3, _) => {
                    let Filesystem { layer, tree, journal, .. } = &mut filesystem;
                    compact::compact(layer, tree, journal).unwrap();
                }
                _ => kept.push((filesystem.seal("").unwrap().id, expected.clone())),
            }
            kept.retain(|_| rng.u8(..8) > 0);
            fixture.collect(kept.iter().map(|it| it.0));
            assert_eq!(look(&mut filesystem), expected, "{context}");
            if rng.bool() {
                filesystem = fixture.reopen(filesystem);
                assert_eq!(look(&mut filesystem), expected, "{context}, reopened");
            }
        }
        drop(filesystem);
        fixture.collect(kept.iter().map(|it| it.0));
        for (id, listing) in &kept {
            assert_eq!(&look(&mut fixture.fork(*id)), listing, "seed {seed}, at the end");
        }
    }
}

#[test]
fn a_seal_keeps_what_is_touched_the_listing_order_and_open_files() {
    let (fixture, mut rng) = (LayerFixture::new(), Rng::with_seed(3));
    let mut filesystem = fixture.start(fixture.snapshot, [None; 2]);
    (0..60).for_each(|_| step(&mut filesystem, &mut rng, 100));
    let new = Creation { mode: libc::S_IFREG | 0o644, ..Creation::default() };
    let nameless = filesystem.create(0, None, new).unwrap().id;
    filesystem.write(nameless, 0, b"before").unwrap();
    let order = |it: &Filesystem| Vec::from_iter(it.tree.list(0, 0).map(|(at, _, id)| (at, id)));
    let before = (filesystem.touched(), order(&filesystem));
    let first = filesystem.seal("").unwrap();
    assert_eq!((filesystem.touched(), order(&filesystem)), before);
    assert_eq!(filesystem.seal("").unwrap().id, first.id, "nothing has changed");

    filesystem.write(nameless, 6, b", after").unwrap();
    filesystem.link(nameless, 0, b"named").unwrap();
    assert_eq!(get(&mut fixture.reopen(filesystem), "named").unwrap(), "before, after");
}

#[test]
fn a_chain_of_grafts_piles_up_no_ids_snapshots_or_bytes() {
    let mut fixture = LayerFixture::new();
    fixture.pin_after("echo /out >.gitignore; mkdir out; echo pinned >out/old");
    let mut last = fixture.start(fixture.snapshot, [None; 2]).seal("").unwrap().id;
    let mut next_ids = Vec::new();
    for round in 0..8 {
        fixture.pin_after(&format!("rm -rf out; echo {round} >b"));
        let mut candidate = fixture.graft(last, &["out"]);
        put(&mut candidate, "out/big", format!("build {round}.").repeat(50_000).as_bytes());
        put(&mut candidate, "out/small", format!("note {round}.").as_bytes());
        last = candidate.seal("").unwrap().id;
        next_ids.push(candidate.tree.next);
    }
    assert_eq!(next_ids[3], next_ids[7]);
    fixture.collect_until(last, || gc::snapshots(&fixture.state).unwrap().len() == 1);
    assert!(!fixture.store_holds("build 6.") && !fixture.store_holds("note 6."));
    let mut filesystem = fixture.fork(last);
    assert_eq!(get(&mut filesystem, "out/old").unwrap(), "pinned\n");
    assert_eq!(get(&mut filesystem, "out/small").unwrap(), "note 7.");
}

#[test]
fn a_graft_spares_source_inside_an_ignored_directory() {
    let mut fixture = LayerFixture::new();
    fixture.pin_after(
        "echo /out >.gitignore; mkdir out; echo 1 | tee out/kept >out/gone; git add -f out",
    );
    let mut donor = fixture.start(fixture.snapshot, [None; 2]);
    put(&mut donor, "out/built", b"built");
    let id = donor.seal("").unwrap().id;
    fixture.pin_after("git rm -qf out/gone; echo 2 >out/kept; echo >out/mine");
    let mut filesystem = fixture.graft(id, &["out"]);
    let found =
        ["built", "kept", "gone", "mine"].map(|it| get(&mut filesystem, &format!("out/{it}")));
    assert_eq!(found, [Some("built".into()), Some("2\n".into()), None, None]);
}

#[test]
fn what_a_checkpoint_sheds_leaves_the_store() {
    let mut fixture = LayerFixture::new();
    fixture.pin_after(
        "printf '/out\\n*.key\\n' >.gitignore; mkdir out; echo pinned-build >out/x
        echo moved-out >out/y; echo first-secret >a/1.key; echo second-secret >2.key",
    );
    let mut filesystem = fixture.start(fixture.snapshot, [None; 2]);
    put(&mut filesystem, "out/z", &b"own-build".repeat(40_000));
    put(&mut filesystem, "3.key", b"third-secret");
    put(&mut filesystem, "work", b"precious");
    filesystem.remove(0, b"2.key").unwrap();
    let out = filesystem.tree.find(0, b"out").unwrap();
    filesystem.rename((out, b"y"), (0, b"y"), Rename::Replace).unwrap();
    let whole = filesystem.seal("").unwrap();
    assert_eq!(whole.sizes(&["out".into()], |_| false).unwrap(), [13 + 360_000]);

    let unwanted = |it: &[u8], _| it == b"out" || it == b"b" || it.ends_with(b".key");
    let less = whole.without(unwanted).unwrap().unwrap();
    assert_eq!(less.shed(), ["2.key", "3.key", "a/1.key", "out"]);
    assert!(less.without(unwanted).unwrap().is_none());
    let id = less.id;
    disk::remove_tree(&filesystem.layer.dir).unwrap();
    drop((filesystem, whole, less));
    fixture.pin_after("rm -r out *.key a/*.key");
    let shed = ["pinned-build", "own-build", "first-secret", "second-secret", "third-secret"];
    fixture.collect_until(id, || !shed.iter().any(|it| fixture.store_holds(it)));
    let mut filesystem = fixture.fork(id);
    assert_eq!(get(&mut filesystem, "work").unwrap(), "precious");
    assert_eq!(get(&mut filesystem, "y").unwrap(), "moved-out\n");
    assert!(get(&mut filesystem, "b").is_some() && get(&mut filesystem, "3.key").is_none());
}

/// The checkpoint was written, and the server was killed before it replaced its journal.
#[test]
fn a_seal_that_is_cut_short_leaves_the_layer_as_it_was() {
    let fixture = LayerFixture::new();
    let mut filesystem = fixture.start(fixture.snapshot, [None; 2]);
    let id = put(&mut filesystem, "large", &[b'x'; 300_000]);
    fs::create_dir(filesystem.layer.next_journal()).unwrap();
    assert!(filesystem.seal("").is_err());
    fs::remove_dir(filesystem.layer.next_journal()).unwrap();
    filesystem.write(id, 0, b"y").unwrap();
    let mtime = Some(stat::now());
    filesystem.change(id, AttributeChanges { mtime, ..Default::default() }).unwrap();
    let expected = look(&mut filesystem);
    fixture.collect([]);
    let mut filesystem = fixture.reopen(filesystem);
    assert_eq!(look(&mut filesystem), expected);
    let sealed = filesystem.seal("").unwrap().id;
    assert_eq!(look(&mut fixture.fork(sealed)), expected);
}
