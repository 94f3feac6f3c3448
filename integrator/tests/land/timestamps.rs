//! A landed file looks new to whatever was built from its predecessor.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::MetadataExt;

use iop_integrator::land::{Outcome, StepHook};

use crate::world::*;

#[test]
fn a_landed_file_is_newer_than_what_was_built_just_before_its_swap() {
    let world =
        LandingWorld::single(listing([("r/f", file("old"))]), listing([("r/f", file("new"))]));
    let (output, built) = (world.scratch.path().join("output"), Cell::new(None));
    let build = |step| {
        if step == "swap" {
            fs::write(&output, "built").unwrap();
            built.set(output.metadata().unwrap().modified().ok());
        }
    };
    assert_eq!(finish(world.land_with(StepHook(&build))), Outcome::Landed);
    assert!(world.path("r/f").metadata().unwrap().modified().unwrap() > built.get().unwrap());
}

#[test]
fn a_module_of_the_same_size_lands_in_a_later_second_than_its_predecessor() {
    let side = |text| listing([("r/m.py", file(text))]);
    let world = LandingWorld::single(side("x = 1"), side("x = 2"));
    let second = || world.path("r/m.py").metadata().unwrap().mtime();
    let before = second();
    assert_eq!(world.land(), Outcome::Landed);
    assert!(second() > before);
}
