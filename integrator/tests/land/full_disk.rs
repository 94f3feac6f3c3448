//! Real ENOSPC, at every level of free blocks and inodes, and arriving at every step.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use iop_integrator::land::{Landing, Outcome};

use crate::world::*;

const BLOCK: u64 = 4096;
const LEVELS: usize = 16;

/// Takes all the blocks of a filesystem but `blocks`, and all its inodes but `inodes`.
fn fill(disk: &Path, blocks: u64, inodes: usize) {
    let ballast = disk.join("ballast");
    let Ok(()) = fs::create_dir(&ballast) else { return };
    if let Ok(mut file) = File::create(ballast.join("blocks")) {
        while file.write_all(&[1; BLOCK as usize]).is_ok() {}
        file.set_len(file.metadata().unwrap().len().saturating_sub(blocks * BLOCK)).unwrap();
    }
    let names = (0..).map(|number: u32| ballast.join(number.to_string()));
    let names: Vec<_> = names.take_while(|name| File::create(name).is_ok()).collect();
    names.iter().take(inodes).for_each(|name| fs::remove_file(name).unwrap());
}

/// Checks the disk while it is still full, then that a landing with room finishes the job.
fn landed_or_left_no_trace(
    world: &LandingWorld,
    disk: &Path,
    landing: Landing,
    context: &str,
) -> bool {
    let landed = match finish(landing) {
        Outcome::Landed => true,
        Outcome::Failed(obstacles) if obstacles[0].reason.contains("No space left") => false,
        outcome => panic!("{context}: {outcome:?}"),
    };
    assert_eq!(&world.list(), if landed { &world.new } else { &world.old }, "{context}");
    assert!(world.recover().is_none(), "{context}");
    let _ = fs::remove_dir_all(disk.join("ballast"));
    assert_eq!(world.land(), Outcome::Landed, "{context}");
    world.reset();
    landed
}

fn fails_cleanly_however_full(world: &LandingWorld, disk: &Path) {
    world.reset();
    let levels =
        (0..LEVELS as u64).map(|blocks| (blocks, 99)).chain((0..LEVELS).map(|inodes| (99, inodes)));
    let mut landed = Vec::new();
    for (blocks, inodes) in levels {
        fill(disk, blocks, inodes);
        let landing = world.land_with(iop_integrator::land::StepHook(&|_| {}));
        let context = format!("{blocks} blocks, {inodes} inodes");
        landed.push(landed_or_left_no_trace(world, disk, landing, &context));
    }
    assert!(landed.chunks(LEVELS).all(|it| !it[0] && it[LEVELS - 1]), "{landed:?}");
    for step in 0.. {
        let (landing, reached) = at_step(step, || fill(disk, 0, 0), |it| world.land_with(it));
        landed_or_left_no_trace(world, disk, landing, &format!("full from step {step}"));
        if !reached {
            break;
        }
    }
}

fn on_a_small_disk(test: impl FnOnce(&mut LandingWorld, &Path)) {
    under(&["unshare", "--map-root-user", "--mount"], || {
        let mut world = LandingWorld::new(&THREE, every_kind(THREE));
        let options = ["-t", "tmpfs", "-o", "size=512k,nr_inodes=150"];
        let disk = TestMount::new(&options, "small", world.scratch.path().join("disk"));
        test(&mut world, &disk.0);
    });
}

#[test]
fn a_full_workspace_leaves_no_trace() {
    on_a_small_disk(|world, disk| {
        world.roots.iter_mut().for_each(|(id, root)| *root = disk.join(id));
        fails_cleanly_however_full(world, disk);
    });
}

#[test]
fn a_full_disk_under_a_later_repository_leaves_no_trace_in_any() {
    on_a_small_disk(|world, disk| {
        world.roots[1].1 = disk.join("second");
        fails_cleanly_however_full(world, disk);
    });
}

#[test]
fn a_full_state_leaves_no_trace() {
    on_a_small_disk(|world, disk| {
        world.state = disk.join("landing");
        fails_cleanly_however_full(world, disk);
    });
}

#[test]
fn recovery_needs_no_free_space() {
    on_a_small_disk(|world, disk| {
        world.state = disk.join("landing");
        world.roots.iter_mut().for_each(|(id, root)| *root = disk.join(id));
        world.reset();
        world.crash_at_the_brink();
        fill(disk, 0, 0);
        assert_eq!(world.recover().map(finish), Some(Outcome::RolledBack));
        assert_eq!(world.list(), world.old);
    });
}

#[test]
#[ignore = "needs root"]
fn root_a_full_ext4_leaves_no_trace() {
    under(&["unshare", "--mount"], || {
        let mut world = LandingWorld::new(&THREE, every_kind(THREE));
        let image = world.scratch.path().join("image");
        make_ext4(&image);
        let disk = TestMount::new(&["-o", "loop"], image, world.scratch.path().join("disk"));
        world.state = disk.0.join("landing");
        world.roots.iter_mut().for_each(|(id, root)| *root = disk.0.join(id));
        fails_cleanly_however_full(&world, &disk.0);
    });
}
