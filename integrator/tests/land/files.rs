//! What lands, what is an obstacle, and what a landed file looks like.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use iop_integrator::land::{self, ItemState, ObstacleKind, Outcome, StepHook};
use iop_overlay::{Kind, Operation, Version};

use crate::world::*;

fn assert_lands(world: &LandingWorld) {
    assert_eq!(world.land(), Outcome::Landed);
    assert_eq!(world.list(), world.new);
}

/// `inspect` and `land` name the same one obstacle, and write nothing.
fn assert_refused(world: &LandingWorld, path: &str, kind: ObstacleKind, reason: &str) {
    let before = world.list();
    let obstacles = land::inspect(&world.roots, &operations(&world.old, &world.new)).unwrap();
    let [obstacle] = &obstacles[..] else { panic!("{obstacles:?}") };
    assert_eq!((&obstacle.at, obstacle.kind), (&place(path), kind));
    assert!(obstacle.reason.contains(reason), "{obstacle:?}");
    let outcome = if kind == ObstacleKind::Drift { Outcome::Drift } else { Outcome::Failed };
    assert_eq!(world.land(), outcome(obstacles));
    assert_eq!(world.list(), before);
    assert!(!world.state.exists());
}

#[test]
fn random_trees_land_and_roll_back_exactly() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut tree = || {
        let mut nodes: Vec<(String, _)> = Vec::new();
        for _ in 0..rng.usize(1..9) {
            let names = (0..rng.usize(1..5)).map(|_| ["a", "b", "a.b"][rng.usize(..3)]);
            let path = names.fold("r".to_string(), |path, name| format!("{path}/{name}"));
            let nested = |a: &str, b: &str| std::path::Path::new(a).starts_with(b);
            if !nodes.iter().any(|(other, _)| nested(other, &path) || nested(&path, other)) {
                let text = ["", "a", "b"][rng.usize(..3)];
                let kinds = [file(text), with_mode(0o755, text), link("a"), link("..")];
                nodes.push((path, rng.choice(kinds).unwrap()));
            }
        }
        listing(nodes)
    };
    for round in 0..300 {
        let world = LandingWorld::single(tree(), tree());
        if world.old != world.new {
            world.crash_at_the_brink();
            assert!(!world.assert_recovers(&format!("round {round}")));
        }
    }
}

#[test]
fn unusual_names_land_and_roll_back() {
    let long = format!("r/{0}/{0}", "n".repeat(255));
    let names = [long.as_bytes(), b"r/\xff\xfe", b"r/a\nb", "r/한글 ".as_bytes(), b"r/-\"[id]"];
    let side = |text| listing(names.map(|name| (name, file(text))));
    let world = LandingWorld::single(side("old"), side("new"));
    world.crash_at_the_brink();
    assert!(!world.assert_recovers("names"));
}

#[test]
fn a_file_keeps_its_permissions_and_a_new_one_takes_those_given() {
    let modes = [("same", 0o604, 0o604), ("on", 0o640, 0o750), ("off", 0o751, 0o640)];
    let modes = modes.into_iter().chain([("read-only", 0o444, 0o444), ("owner", 0o744, 0o744)]);
    let old = modes.clone().map(|(name, mode, _)| (format!("r/{name}"), with_mode(mode, "old")));
    let new = modes.map(|(name, _, mode)| (name, mode));
    let new = new.chain([("given", 0o666), ("plain", 0o644), ("script", 0o755)]);
    let new = new.map(|(name, mode)| (format!("r/{name}"), with_mode(mode, "new")));
    let mut world = LandingWorld::single(listing(old), listing(new));
    let mut operations = operations(&world.old, &world.new);
    for given in operations.iter_mut().filter(|it| it.old.is_some() || it.at.path == "given") {
        given.permissions = Some(if given.old.is_some() { 0o777 } else { 0o666 });
    }
    world.freeze(operations);
    assert_lands(&world);
}

#[test]
fn a_landed_or_rolled_back_file_has_a_new_mtime_and_its_hard_link_is_untouched() {
    let world =
        LandingWorld::single(listing([("r/f", file("old"))]), listing([("r/f", file("new"))]));
    let (path, other) = (world.path("r/f"), world.scratch.path().join("other"));
    let past = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
    fs::hard_link(&path, &other).unwrap();
    File::open(&path).unwrap().set_modified(past).unwrap();
    world.crash_at_the_brink();
    assert!(fs::metadata(&path).unwrap().modified().unwrap() > past);
    assert_eq!(world.recover().map(finish), Some(Outcome::RolledBack));
    assert!(fs::metadata(&path).unwrap().modified().unwrap() > past);
    assert_lands(&world);
    assert_eq!(fs::read(other).unwrap(), b"old");
}

#[test]
fn a_path_that_already_holds_the_new_version_is_skipped() {
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    fs::remove_dir_all(world.path("r/gone")).unwrap();
    fs::write(world.path("r/src/edited"), "new text").unwrap();
    chmod(&world.path("r/src/edited"), 0o750);
    for skipped in [2, 8] {
        let landing = world.land_with(StepHook(&|_| {}));
        let count = |state| landing.items.iter().filter(|item| item.state == state).count();
        assert_eq!((count(ItemState::Skipped), count(ItemState::Landed)), (skipped, 8 - skipped));
        assert_eq!(finish(landing), Outcome::Landed);
        assert_eq!(world.list(), world.new);
    }
}

#[test]
fn drift_in_any_repository_leaves_all_of_them_untouched() {
    let world = LandingWorld::new(&THREE, every_kind(THREE));
    let drift = |path, reason| {
        assert_refused(&world, path, ObstacleKind::Drift, reason);
        world.reset();
    };
    let edited = world.path("c/src/edited");
    fs::write(&edited, "old text and more").unwrap();
    drift("c/src/edited", "was edited");
    chmod(&edited, 0o755);
    drift("c/src/edited", "has another mode");
    fs::remove_file(&edited).unwrap();
    drift("c/src/edited", "was deleted");
    fs::remove_file(&edited).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &edited, rustix::fs::Mode::RWXU).unwrap();
    drift("c/src/edited", "special file");
    fs::create_dir_all(world.path("c/made/deep")).unwrap();
    fs::write(world.path("c/made/deep/added"), "mine").unwrap();
    drift("c/made/deep/added", "was created");
    fs::write(world.path("c/made"), "mine").unwrap();
    drift("c/made/deep/added", "made is no directory");
    fs::write(world.path("b/was-dir/empty/ignored.o"), "mine").unwrap();
    drift("b/was-dir", "holds was-dir/empty/ignored.o");
}

#[test]
fn no_symlink_is_followed_whenever_it_appears() {
    let new = listing([("r/d/f", file("new")), ("r/d/e/added", file("added"))]);
    let world = LandingWorld::single(listing([("r/d/f", file("old"))]), new);
    let outside = world.scratch.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("f"), "old").unwrap();
    let plant = || {
        fs::remove_dir_all(world.path("r/d")).unwrap();
        symlink(&outside, world.path("r/d")).unwrap();
    };
    for step in 0.. {
        world.reset();
        let (_, reached) = at_step(step, plant, |steps| world.land_with(steps));
        assert_eq!(fs::read(outside.join("f")).unwrap(), b"old", "{step}");
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{step}");
        if !reached {
            break;
        }
    }
    plant();
    let root = &world.roots[0].1;
    assert_eq!(land::on_disk(root, b"d/f").unwrap(), None);
    assert_eq!(land::on_disk(root, b"d").unwrap().unwrap().kind, Kind::Symlink);
    assert_eq!(land::on_disk(world.scratch.path(), b"outside").unwrap(), None);
    assert_eq!(land::on_disk(&outside, b"f").unwrap(), Some(Version::of(Kind::File, b"old")));
}

#[test]
fn a_directory_goes_only_when_a_deletion_empties_it() {
    let stays = [("r/a/ignored", file("")), ("r/empty", dir(0o755))];
    let old = listing(stays.clone().into_iter().chain([("r/a/b/c/f", file("old"))]));
    assert_lands(&LandingWorld::single(old, listing(stays)));
}

#[test]
fn the_current_directory_stays_when_a_deletion_empties_it() {
    under(&["env"], || {
        let old = listing([("r/a/b/f", file("old"))]);
        let world = LandingWorld::single(old, listing([("r/a", dir(0o755))]));
        std::env::set_current_dir(world.path("r/a")).unwrap();
        assert_lands(&world);
    });
}

#[test]
fn operations_that_make_no_tree_are_errors() {
    let world = LandingWorld::single(TreeListing::new(), TreeListing::new());
    let add = |path| Operation::new(place(path), None, Some(Version::of(Kind::File, b"")));
    for (operations, message) in [
        (vec![add("r/../f")], "leaves its repository"),
        (vec![add("r/.git/config")], "enters .git"),
        (vec![add("other/f")], "unknown repository"),
        (vec![add("r/a"), add("r/a/b")], "below one of its files"),
    ] {
        let error = land::inspect(&world.roots, &operations).unwrap_err();
        assert!(error.message.contains(message), "{error}");
    }
}

#[test]
fn a_read_only_directory_stops_an_ordinary_user_without_a_trace() {
    under(&["unshare", "--map-user=1000", "--map-group=1000"], || {
        let world = LandingWorld::new(&THREE, every_kind(THREE));
        for (locked, path) in [("c/src", "c/src/edited"), ("c/gone", "c/gone/deleted")] {
            chmod(&world.path(locked), 0o555);
            assert_refused(&world, path, ObstacleKind::Unwritable, "cannot write in the directory");
            chmod(&world.path(locked), 0o755);
        }
        world.reset();
        let locked = world.path("b/was-dir");
        let (landing, _) = at_step(3, || chmod(&locked, 0o550), |steps| world.land_with(steps));
        assert!(matches!(finish(landing), Outcome::Failed(_)));
        chmod(&locked, 0o750);
        assert_eq!(world.list(), world.old);
        assert_lands(&world);
    });
}

#[test]
fn many_files_land_and_roll_back_with_few_descriptors() {
    under(&["prlimit", "--nofile=100"], || {
        let side = |text| listing((0..1000).map(|it| (format!("r/{}/{it}", it / 2), file(text))));
        let world = LandingWorld::single(side("old"), side("new"));
        world.crash_at_the_brink();
        assert!(!world.assert_recovers("many"));
    });
}

#[test]
#[ignore = "needs root"]
fn root_leaves_a_replaced_file_with_its_owner() {
    use std::os::unix::fs::{MetadataExt, chown};
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    let path = world.path("r/src/edited");
    chown(&path, Some(1234), Some(5678)).unwrap();
    assert_lands(&world);
    let metadata = fs::metadata(path).unwrap();
    assert_eq!((metadata.uid(), metadata.gid()), (1234, 5678));
}
