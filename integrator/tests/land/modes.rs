//! What is private stays private, through a landing and its undo.

use iop_integrator::land::{self, Outcome};
use iop_overlay::Operation;

use crate::world::*;

/// The operations between two listings, with the modes that a freeze records.
fn frozen(old: &TreeListing, new: &TreeListing) -> Vec<Operation> {
    let mode =
        |listing: &TreeListing, path: &[u8]| Some(listing.get(&[b"r/", path].concat()[..])?.0);
    let mut operations = operations(old, new);
    operations.iter_mut().for_each(|it| it.record_modes(|it| mode(old, it), |it| mode(new, it)));
    operations
}

fn land(world: &mut LandingWorld, mut operations: Vec<Operation>) -> Vec<Operation> {
    land::record_private_modes(&world.roots, &mut operations).unwrap();
    world.freeze(operations.clone());
    assert_eq!(world.land(), Outcome::Landed);
    operations
}

#[test]
fn private_files_and_directories_survive_a_rename_an_undo_and_a_redo() {
    let old = listing([
        ("r/keys", dir(0o700)),
        ("r/keys/open/k", file("key")),
        ("r/deleted", with_mode(0o600, "secret")),
        ("r/linked", with_mode(0o640, "another")),
    ]);
    let new = listing([
        ("r/new/vault", dir(0o750)),
        ("r/new/vault/open/k", file("key")),
        ("r/new/public", file("text")),
        ("r/linked", link("elsewhere")),
    ]);
    let mut world = LandingWorld::single(old, new);
    let mut operations = frozen(&world.old, &world.new);
    for wanted in [world.new.clone(), world.old.clone(), world.new.clone()] {
        operations = land(&mut world, operations).iter().map(Operation::inverse).collect();
        assert_eq!(world.list(), wanted);
    }
}

#[test]
fn a_file_that_the_task_closed_lands_closed_and_rolls_back_as_it_was() {
    let old =
        listing([("r/f", file("old")), ("r/d/f", file("old")), ("r/g", with_mode(0o600, "old"))]);
    let new = [("r/f", with_mode(0o600, "new")), ("r/d", dir(0o700)), ("r/d/f", file("new"))];
    let new = listing(new.into_iter().chain([("r/d/added", file("new")), ("r/g", file("new"))]));
    let mut world = LandingWorld::single(old, new);
    world.freeze(frozen(&world.old, &world.new));
    world.crash_at_the_brink();
    assert_eq!(world.recover().map(finish), Some(Outcome::RolledBack));
    assert_eq!(world.list(), world.old);

    assert_eq!(world.land(), Outcome::Landed);
    let closed = ["r/f", "r/d/f", "r/d/added", "r/g"].map(|it| (it, with_mode(0o600, "new")));
    assert_eq!(world.list(), listing(closed));
}

#[test]
fn a_batch_lands_as_one_change_set_with_the_modes_of_each_part() {
    let start = listing([("r/f", file("0"))]);
    let step = |text| {
        listing([("r/d", dir(0o700)), ("r/d/k", with_mode(0o600, text)), ("r/f", file(text))])
    };
    let (first, second) = (frozen(&start, &step("1")), frozen(&step("1"), &step("2")));
    let mut world = LandingWorld::single(start, step("2"));
    world.freeze(first.iter().zip(&second).map(|(first, second)| first.then(second)).collect());
    world.crash_at_the_brink();
    assert!(!world.assert_recovers("a batch"));
}

#[test]
fn an_ordinary_deletion_records_nothing() {
    let mut world = LandingWorld::single(listing([("r/d/f", file("old"))]), TreeListing::new());
    let operations = frozen(&world.old, &world.new);
    assert_eq!(land(&mut world, operations.clone()), operations);
}

#[test]
fn a_changed_file_keeps_its_access_control_list_and_gains_none() {
    const ACL: &str = "system.posix_acl_access";
    // Version 2, then a tag, permissions and an id each: the owner, one user, the group, the mask
    // and others. The mode shows the mask, 0o660, although the group may do nothing.
    let user = rustix::process::getuid().as_raw();
    let entries = [(1u16, 6u16, !0), (2, 6, user), (4, 0, !0), (16, 6, !0), (32, 0, !0)];
    let entry = |(tag, bits, id): (u16, u16, u32)| {
        [[tag, bits].map(u16::to_le_bytes).concat(), id.to_le_bytes().into()].concat()
    };
    let list = [vec![2, 0, 0, 0], entries.map(entry).concat()].concat();

    let side = |text| listing(["r/listed", "r/plain"].map(|it| (it, with_mode(0o660, text))));
    let world = LandingWorld::single(side("old"), side("new"));
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(world.path("r/listed"), ACL, &list, flags).unwrap();
    rustix::fs::setxattr(&world.roots[0].1, "system.posix_acl_default", &list, flags).unwrap();
    assert_eq!(world.land(), Outcome::Landed);
    assert_eq!(world.list(), world.new);
    let read = |path| {
        let mut value = [0; 100];
        rustix::fs::getxattr(world.path(path), ACL, &mut value[..])
            .map(|it| value[..it].to_vec())
            .ok()
    };
    assert_eq!((read("r/listed"), read("r/plain")), (Some(list), None));
}
