//! A process that dies at every step, and again at every step of recovery.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;

use iop_integrator::land::{self, Outcome, StepHook};

use crate::world::*;

fn survives_every_pair_of_kills(ids: [&str; 3]) {
    let world = LandingWorld::new(&ids, every_kind(ids));
    let mut verdicts = Vec::new();
    'landing: for first in 0.. {
        let mut landed = BTreeSet::new();
        for second in 0.. {
            world.reset();
            if let Some(landing) = killed_at(first, |steps| world.land_with(steps)) {
                assert_eq!(finish(landing), Outcome::Landed);
                break 'landing;
            }
            let ended = killed_at(second, |steps| steps.recover(&world.state).unwrap()).is_some();
            landed.insert(world.assert_recovers(&format!("killed at {first}, then at {second}")));
            if ended {
                break;
            }
        }
        assert_eq!(landed.len(), 1, "a second kill changed the outcome of the kill at {first}");
        verdicts.extend(landed);
    }
    assert!(verdicts.len() > 40 && verdicts.is_sorted(), "{verdicts:?}");
    assert!(verdicts.contains(&false) && verdicts.contains(&true));
}

#[test]
fn one_repository_is_wholly_old_or_new_after_any_two_kills() {
    survives_every_pair_of_kills(ONE);
}

#[test]
fn three_repositories_are_wholly_old_or_new_after_any_two_kills() {
    survives_every_pair_of_kills(THREE);
}

#[test]
fn repositories_are_all_prepared_first_and_then_written_in_the_given_order() {
    let side = |text| listing(THREE.map(|id| (format!("{id}/f"), file(text))));
    let world = LandingWorld::new(&THREE, (side("old"), side("new")));
    let seen = RefCell::new(Vec::new());
    let hook = |step| {
        let is_new = |id: &&str| fs::read(world.path(format!("{id}/f"))).unwrap() == b"new";
        let written: String = THREE.into_iter().filter(is_new).collect();
        seen.borrow_mut().push((step, written));
    };
    assert_eq!(finish(world.land_with(StepHook(&hook))), Outcome::Landed);
    let at = |name| {
        let seen = seen.borrow();
        seen.iter().filter(|(step, _)| *step == name).map(|it| it.1.clone()).collect::<Vec<_>>()
    };
    assert_eq!(at("write draft"), ["", "", ""]);
    assert_eq!(at("sync drafts"), [""]);
    assert_eq!(at("sync directories")[..3], ["c", "ca", "cab"]);
}

#[test]
fn rollback_needs_no_temporary_file_that_git_clean_would_remove() {
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    for step in 0.. {
        world.reset();
        world.crash_at_the_brink();
        let spares = world.list().into_keys().filter(|path| path.ends_with(b".spare"));
        assert_eq!(spares.map(|path| fs::remove_file(world.path(path)).unwrap()).count(), 5);
        let ended = killed_at(step, |steps| steps.recover(&world.state).unwrap()).is_some();
        assert!(!world.assert_recovers(&format!("killed at {step}")));
        if ended {
            break;
        }
    }
}

#[test]
fn the_outcome_repeats_until_it_is_finished_whatever_the_user_edits() {
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    let edited = world.path("r/src/edited");
    world.crash_at_the_brink();
    for outcome in [Outcome::RolledBack, Outcome::Landed] {
        let first = world.recover().unwrap_or_else(|| world.land_with(StepHook(&|_| {})));
        assert_eq!(first.outcome, outcome);
        fs::write(&edited, "later").unwrap();
        let error = land::land(&world.state, &world.roots, &world.change_set, TAG).unwrap_err();
        assert!(error.hint.unwrap().contains("integrate recover"));

        let again = world.recover().unwrap();
        assert_eq!(again.items, first.items);
        assert_eq!(finish(again), outcome);
        assert_eq!(fs::read(&edited).unwrap(), b"later");
        assert!(world.recover().is_none());
        world.reset();
    }
}

#[test]
fn a_torn_record_does_not_count() {
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    let journal = world.state.join("journal");
    for torn in [&b"{\"end\":\"landed\"}"[..], b"\0\0\0d\":\"landed\"}\n", &[b'x'; 300]] {
        world.reset();
        world.crash_at_the_brink();
        let mut bytes = fs::read(&journal).unwrap();
        let end = bytes.iter().position(|&byte| byte == 0).unwrap();
        bytes[end..end + torn.len()].copy_from_slice(torn);
        fs::write(&journal, bytes).unwrap();
        assert_eq!(world.recover().unwrap().outcome, Outcome::RolledBack);
        assert!(!world.assert_recovers("torn"));
    }
}

#[test]
fn a_journal_that_cannot_be_followed_is_an_error_and_touches_nothing() {
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    world.crash_at_the_brink();
    let (journal, before) = (world.state.join("journal"), world.list());
    let text = fs::read_to_string(&journal).unwrap();
    for (from, to, message) in [
        ("\"format\":1", "\"format\":2", "has format 2"),
        ("\"entries\"", "\"entr", "damaged"),
        ("src/edited", "../edited", "damaged"),
        ("\"home\":3", "\"home\":99", "damaged"),
        ("\n", "\n{\"decided\":[99,\"keep\"]}\n", "damaged"),
        ("/r\"", "/unmounted\"", "cannot open"),
    ] {
        fs::write(&journal, text.replace(from, to)).unwrap();
        let error = land::recover(&world.state).unwrap_err();
        assert!(error.message.contains(message), "{error}");
        assert_eq!(world.list(), before);
    }
    fs::write(&journal, text).unwrap();
    assert!(!world.assert_recovers("repaired"));
}
