use std::time::Duration;

use super::steps::{Capacity, Step};
use super::*;
use crate::spec::{Review, Spec};
use crate::task::samples::*;
use crate::task::{Blocker, BlockerKind, Task, TaskEvent, TaskKey};

fn situation(tasks: impl IntoIterator<Item = Task>) -> Situation {
    let mut situation = Situation::default();
    situation.absorb(tasks);
    situation
}

fn steps(situation: &Situation, goal: Goal, slots: usize) -> Vec<Step> {
    situation.steps(&Capacity { goal, slots, only: None, integrating: false, now: 100 })
}

fn next(situation: &Situation) -> String {
    situation.next().map_or("COMPLETE".into(), |it| it.1.command.replace("iop-agent ", ""))
}

fn advance(id: &str) -> Step {
    Step::Advance(TaskKey::new(id))
}

fn by_hand(id: &str) -> Spec {
    Spec { run: None, ..spec(id) }
}

fn after(id: &str, predecessor: &str) -> Spec {
    Spec { after: vec![predecessor.into()], ..spec(id) }
}

fn ending(event: TaskEvent) -> Vec<TaskEvent> {
    [worked(), vec![event]].concat()
}

#[test]
fn roles_start_in_queue_order_within_the_slots_and_never_twice() {
    let deferred = task(1, spec("deferred"), [dispatched(), TaskEvent::Deferred]);
    let mut all = situation([
        task(3, spec("c"), [dispatched()]),
        task(2, spec("b"), [dispatched()]),
        deferred,
    ]);
    assert_eq!(steps(&all, Goal::Land, 2), [advance("b"), advance("c")]);
    assert_eq!((steps(&all, Goal::Land, 0), &*next(&all)), (vec![], "run"));
    all.claimed.insert(TaskKey::new("b"));
    assert_eq!(steps(&all, Goal::Land, 9), [advance("c"), advance("deferred")]);
    all.scheduling = true;
    assert_eq!(next(&all), "next --wait");
}

#[test]
fn only_the_head_is_integrated_and_a_blocked_task_holds_up_no_other() {
    let queued = task(2, spec("b"), worked());
    let mut all = situation([task(1, by_hand("a"), [dispatched()]), queued]);
    assert_eq!((steps(&all, Goal::Land, 1), &*next(&all)), (vec![], "task submit a"));
    let conflict = TaskEvent::TurnedAway(Blocker::new(BlockerKind::Conflict, ""));
    all.absorb([task(1, spec("a"), ending(conflict))]);
    assert_eq!((steps(&all, Goal::Land, 1), &*next(&all)), (vec![Step::Integrate], "integrate"));
    assert_eq!(steps(&all, Goal::Queue, 1), []);
    all.paused = true;
    assert_eq!((steps(&all, Goal::Land, 1), &*next(&all)), (vec![], "integrate resume"));
}

#[test]
fn a_dependent_waits_for_work_that_is_in_the_workspace() {
    let mut all = situation([task(1, spec("a"), worked()), task(2, after("b", "a"), [])]);
    assert_eq!(steps(&all, Goal::Queue, 1), []);
    assert_eq!(steps(&all, Goal::Export, 1), [Step::DispatchOnUnlanded(TaskKey::new("b"))]);
    all.absorb([task(1, spec("a"), ending(TaskEvent::Landed { inherited: None }))]);
    assert_eq!(steps(&all, Goal::Land, 1), [Step::Dispatch]);
    all.absent.insert(TaskKey::new("a"));
    assert_eq!((steps(&all, Goal::Land, 1), &*next(&all)), (vec![], "integrate retry a"));
    all.absorb([task(1, spec("a"), [TaskEvent::Discarded])]);
    assert_eq!((steps(&all, Goal::Land, 1), &*next(&all)), (vec![], "task discard b"));
    all.absorb([task(2, after("b", "a"), [TaskEvent::Discarded])]);
    assert_eq!(next(&all), "COMPLETE");
}

#[test]
fn a_resolver_starts_only_at_the_head() {
    let conflict = TaskEvent::TurnedAway(Blocker::new(BlockerKind::Conflict, ""));
    let resolving = task(2, Spec { resolve: Some("mend".into()), ..spec("b") }, ending(conflict));
    let mut all = situation([task(1, spec("a"), worked()), resolving]);
    assert_eq!(steps(&all, Goal::Land, 1), [Step::Integrate]);
    all.absorb([task(1, spec("a"), ending(TaskEvent::Landed { inherited: None }))]);
    assert_eq!(steps(&all, Goal::Land, 1), [advance("b")]);
}

#[test]
fn patience_defers_only_a_task_that_holds_up_a_finished_one() {
    let slow = |seconds| {
        task(
            1,
            Spec { patience: Some(Duration::from_secs(seconds)), ..by_hand("a") },
            [dispatched()],
        )
    };
    let defer = [Step::Defer(TaskKey::new("a"))];
    assert_eq!(steps(&situation([slow(99), task(2, spec("b"), worked())]), Goal::Land, 1), defer);
    assert_eq!(steps(&situation([slow(100), task(2, spec("b"), worked())]), Goal::Land, 1), []);
    assert_eq!(
        steps(&situation([slow(1), task(2, by_hand("b"), [dispatched()])]), Goal::Land, 1),
        []
    );
}

#[test]
fn a_command_names_the_run_where_an_id_is_not_enough() {
    let mut all =
        situation([task(1, Spec { review: Some(Review::Manual), ..spec("a") }, worked())]);
    assert_eq!(next(&all), "task approve a");
    all.shadowed.insert(TaskKey::new("a"));
    assert_eq!(next(&all), "task approve 1/a");
}
