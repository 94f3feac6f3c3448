//! The user's edits, arriving at every step of a landing and of a rollback.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use bstr::ByteSlice;
use iop_integrator::land::{self, Choice, ItemState, Landing, Outcome, StepHook};

use crate::world::*;

const EDIT: &str = "<the user's edit>";

/// Each says whether it wrote the text.
type Edit = fn(&Path, &str) -> bool;
const EDITS: [Edit; 2] = [append, save_as_an_editor_does];

fn append(path: &Path, text: &str) -> bool {
    let open = || File::options().append(true).create(true).open(path);
    !path.is_symlink() && open().and_then(|mut file| file.write_all(text.as_bytes())).is_ok()
}

fn save_as_an_editor_does(path: &Path, text: &str) -> bool {
    let draft = path.with_extension("swp");
    let saved = fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)).is_ok();
    let _ = fs::remove_file(draft);
    saved
}

/// Each path of the change set, and a stranger in each directory that comes or goes.
const PATHS: [&str; 10] = [
    "r/src/edited",
    "r/gone/deleted",
    "r/gone/stranger",
    "r/made/deep/added",
    "r/made/stranger",
    "r/was-file",
    "r/was-file/below",
    "r/link",
    "r/was-dir",
    "r/was-dir/stranger",
];

fn waiting(landing: &Landing) -> Vec<String> {
    let items = landing.items.iter().filter(|item| item.state == ItemState::ReconcileRequired);
    items.map(|item| item.at.to_string()).collect()
}

/// Keeps whatever is reconcile-required.
fn keep_all(world: &LandingWorld, mut landing: Landing) -> Landing {
    if landing.outcome == Outcome::ReconcileRequired {
        for item in landing.items.iter().filter(|it| it.state == ItemState::ReconcileRequired) {
            land::reconcile(&world.state, &item.at, Choice::Keep).unwrap();
        }
        landing = world.recover().unwrap();
        assert_eq!(landing.outcome, Outcome::RolledBack);
    }
    landing
}

/// The edit is where the user made it, and all that it does not stand in the way of is whole.
fn assert_kept(world: &LandingWorld, landing: Landing, path: &str, context: &str) {
    let landed = finish(keep_all(world, landing)) == Outcome::Landed;
    let (mut found, mut expected) =
        (world.list(), [&world.old, &world.new][landed as usize].clone());
    let edited = found.get(path.as_bytes());
    assert!(edited.is_some_and(|it| it.1.ends_with_str(EDIT)), "{context}: lost in {found:?}");
    for listing in [&mut found, &mut expected] {
        listing.retain(|other, _| {
            let (other, path) = (other.to_path().unwrap(), Path::new(path));
            !other.starts_with(path) && !path.starts_with(other)
        });
    }
    assert_eq!(found, expected, "{context}");
}

/// Returns the outcomes that it saw.
fn edit_at_every_step(work: impl Fn(&LandingWorld, StepHook) -> Landing) -> BTreeSet<String> {
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    let mut outcomes = BTreeSet::new();
    for (path, edit) in PATHS.into_iter().flat_map(|path| EDITS.map(|edit| (path, edit))) {
        for step in 0.. {
            world.reset();
            let wrote = Cell::new(false);
            let action = || wrote.set(edit(&world.path(path), EDIT));
            let (landing, reached) = at_step(step, action, |steps| work(&world, steps));
            if wrote.get() {
                outcomes
                    .insert(serde_json::to_value(&landing.outcome).unwrap()["kind"].to_string());
                assert_kept(&world, landing, path, &format!("{path} at step {step}"));
            } else if !reached {
                break;
            }
        }
    }
    outcomes
}

#[test]
fn an_edit_at_any_step_of_a_landing_stays() {
    let outcomes = edit_at_every_step(LandingWorld::land_with);
    assert!(
        outcomes.iter().eq(["\"drift\"", "\"landed\"", "\"reconcile-required\""]),
        "{outcomes:?}"
    );
}

#[test]
fn an_edit_at_any_step_of_a_rollback_stays() {
    let outcomes = edit_at_every_step(|world, steps| {
        world.crash_at_the_brink();
        steps.recover(&world.state).unwrap().unwrap()
    });
    assert!(outcomes.iter().eq(["\"reconcile-required\"", "\"rolled-back\""]), "{outcomes:?}");
}

fn one_file() -> LandingWorld {
    let side = |text| listing([("r/a", file(text)), ("r/f", with_mode(0o640, text))]);
    LandingWorld::single(side("old"), side("new"))
}

/// Whether the text is in the workspace's `f`, or in a file that the landing says it saved.
fn is_kept(world: &LandingWorld, landing: Option<&Landing>, text: &str) -> bool {
    let saved = landing.iter().flat_map(|it| &it.items).flat_map(|item| item.saved.clone());
    saved.chain([world.path("r/f")]).any(|path| fs::read(path).unwrap().contains_str(text))
}

#[test]
fn two_edits_at_any_steps_are_both_in_place_or_saved() {
    let world = one_file();
    let mut saved = 0;
    for (first, second) in (0..30).flat_map(|first| (first + 1..30).map(move |it| (first, it))) {
        world.reset();
        let (count, written) = (Cell::new(0), RefCell::new(Vec::new()));
        let hook = |_| {
            let step = count.replace(count.get() + 1);
            let text = format!("<edit {step}>");
            if [first, second].contains(&step) && append(&world.path("r/f"), &text) {
                written.borrow_mut().push(text);
            }
        };
        let landing = keep_all(&world, world.land_with(StepHook(&hook)));
        for text in written.take() {
            assert!(is_kept(&world, Some(&landing), &text), "{first}, {second}: lost {text}");
        }
        saved += landing.items[1].saved.len();
        assert_eq!(world.list().len(), 2);
    }
    assert!(saved > 0);
}

#[test]
fn an_edit_at_any_step_outlives_a_kill_at_any_later_one() {
    let world = one_file();
    for (edit, kill) in (0..30).flat_map(|edit| (edit + 1..30).map(move |kill| (edit, kill))) {
        world.reset();
        let wrote = Cell::new(false);
        let action = || wrote.set(append(&world.path("r/f"), EDIT));
        killed_at(kill, |killer| {
            at_step(edit, action, |editor| {
                world.land_with(StepHook(&|step| [editor, killer].iter().for_each(|it| it.0(step))))
            })
        });
        let landing = world.recover().map(|landing| keep_all(&world, landing));
        assert_eq!(is_kept(&world, None, EDIT), wrote.get(), "{edit}, {kill}");
        let landed = landing.is_some_and(|it| it.outcome == Outcome::Landed);
        assert_eq!(fs::read(world.path("r/a")).unwrap(), if landed { b"new" } else { b"old" });
        assert_eq!(world.list().len(), 2);
    }
}

#[test]
fn a_file_that_is_open_for_writing_is_not_replaced() {
    let world = one_file();
    for moment in ["write journal", "swap"] {
        world.reset();
        let writer = RefCell::new(None);
        let open = |step| {
            if step == moment && writer.borrow().is_none() {
                writer.replace(File::options().append(true).open(world.path("r/f")).ok());
            }
        };
        let outcome = finish(world.land_with(StepHook(&open)));
        let Outcome::Failed(obstacles) = &outcome else { panic!("{outcome:?}") };
        assert_eq!(obstacles[0].reason, "is open for writing in another process");
        assert_eq!(world.land(), outcome);
        assert_eq!(world.list(), world.old);
        writer.take().unwrap().write_all(EDIT.as_bytes()).unwrap();
        assert!(is_kept(&world, None, EDIT));
    }
}

#[test]
fn a_file_made_from_inside_a_directory_that_makes_way_stays_and_is_reported() {
    use rustix::fs::{Mode, mkfifoat};
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    let mut reported = 0;
    for step in 0.. {
        world.reset();
        let (inside, made) = (File::open(world.path("r/was-dir")).unwrap(), Cell::new(false));
        let make = || made.set(mkfifoat(&inside, "mine", Mode::RWXU).is_ok());
        let (landing, reached) = at_step(step, make, |steps| world.land_with(steps));
        let saved: Vec<_> = landing.items.iter().flat_map(|item| item.saved.clone()).collect();
        reported += saved.len();
        let dir = saved.into_iter().next().unwrap_or(world.path("r/was-dir"));
        assert_eq!(dir.join("mine").exists(), made.get(), "{step}");
        if !reached {
            break;
        }
    }
    assert!(reported > 0);
}

#[test]
fn a_deletion_or_chmod_during_the_landing_is_drift() {
    let world = one_file();
    let delete: fn(&Path) = |path| fs::remove_file(path).unwrap();
    for (edit, left) in [(delete, None), (|it| chmod(it, 0o600), Some(with_mode(0o600, "old")))] {
        world.reset();
        let (landing, _) = at_step(3, || edit(&world.path("r/f")), |it| world.land_with(it));
        assert!(matches!(landing.outcome, Outcome::Drift(_)), "{landing:?}");
        assert_eq!(world.recover().unwrap().outcome, landing.outcome);
        let states: Vec<_> = landing.items.iter().map(|item| item.state).collect();
        assert_eq!(states, [ItemState::Pending, ItemState::Failed]);
        let mut found = world.list();
        assert_eq!(found.remove(b"r/f".as_bstr()), left);
        assert_eq!(found, listing([("r/a", file("old"))]));
    }
}

#[test]
fn a_reconcile_required_file_waits_while_the_rest_is_the_users_again() {
    let world = one_file();
    world.crash_at_the_brink();
    append(&world.path("r/f"), EDIT);
    for text in ["old", "new", "another edit"] {
        let landing = world.recover().unwrap();
        assert_eq!(waiting(&landing), ["r:f"]);
        assert_eq!(finish(landing), Outcome::ReconcileRequired);
        assert_eq!(world.list().len(), 2);
        fs::write(world.path("r/a"), text).unwrap();
    }
    assert!(land::reconcile(&world.state, &place("r/a"), Choice::Restore).unwrap_err().is_usage());
    land::reconcile(&world.state, &place("r/f"), Choice::Keep).unwrap();
    let landing = world.recover().unwrap();
    assert_eq!(landing.items[1].state, ItemState::Skipped);
    assert_eq!(finish(landing), Outcome::RolledBack);
    assert_eq!(fs::read(world.path("r/a")).unwrap(), b"another edit");
    assert!(is_kept(&world, None, EDIT));
}

#[test]
fn restore_saves_what_it_displaces_whenever_it_is_killed_or_disturbed() {
    let world = one_file();
    for (step, kill) in (0..12).flat_map(|step| [(step, true), (step, false)]) {
        world.reset();
        world.crash_at_the_brink();
        append(&world.path("r/f"), EDIT);
        assert_eq!(waiting(&world.recover().unwrap()), ["r:f"]);
        let restore =
            |it: StepHook| it.reconcile(&world.state, &place("r/f"), Choice::Restore).unwrap();
        let edit = || assert!(append(&world.path("r/f"), "<late>"));
        let late = !kill && at_step(step, edit, restore).1;
        if kill {
            killed_at(step, restore);
        }
        let mut landing = world.recover().unwrap();
        if landing.outcome == Outcome::ReconcileRequired {
            restore(StepHook(&|_| {}));
            landing = world.recover().unwrap();
        }
        assert!(is_kept(&world, Some(&landing), EDIT), "{step}");
        assert_eq!(is_kept(&world, Some(&landing), "<late>"), late, "{step}");
        assert_eq!(finish(landing), Outcome::RolledBack);
        assert!(late || world.list() == world.old, "{step}: {:?}", world.list());
    }
}

#[test]
fn restoring_every_edited_file_gives_the_old_workspace() {
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    world.crash_at_the_brink();
    let edited = ["r/was-dir", "r/was-file/below", "r/src/edited", "r/made/deep/added", "r/link"];
    for path in edited.into_iter().chain(["r/gone/deleted"]) {
        assert!(save_as_an_editor_does(&world.path(path), path));
    }
    assert_eq!(waiting(&world.recover().unwrap()).len(), 8);
    let error = land::reconcile(&world.state, &place("r/was-file"), Choice::Restore).unwrap_err();
    assert!(error.message.contains("is now a directory"), "{error}");
    for path in edited.into_iter().chain(["r/gone/deleted"]) {
        land::reconcile(&world.state, &place(path), Choice::Restore).unwrap();
    }
    let landing = world.recover().unwrap();
    let saved = landing.items.iter().flat_map(|item| &item.saved).cloned().collect::<Vec<_>>();
    assert_eq!(finish(landing), Outcome::RolledBack);
    assert_eq!(world.list(), world.old);
    let saved: BTreeSet<_> = saved.iter().map(|it| fs::read_to_string(it).unwrap()).collect();
    assert_eq!(saved, edited.into_iter().chain(["r/gone/deleted"]).map(String::from).collect());
}

#[test]
fn keeping_a_file_in_a_directorys_place_settles_what_was_below_it() {
    let world = LandingWorld::new(&ONE, every_kind(ONE));
    world.crash_at_the_brink();
    append(&world.path("r/was-dir"), EDIT);
    assert_eq!(waiting(&world.recover().unwrap()), ["r:was-dir/inner", "r:was-dir"]);
    land::reconcile(&world.state, &place("r/was-dir"), Choice::Keep).unwrap();
    let landing = world.recover().unwrap();
    assert_eq!(landing.outcome, Outcome::RolledBack);
    assert_kept(&world, landing, "r/was-dir", "kept");
}
