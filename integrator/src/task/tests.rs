use iop_overlay::{Fault, Hash};

use super::samples::*;
use super::*;
use crate::spec::{Pick, Review, Spec};

const LATER: Moment = Moment { time: 9, back: 99 };

fn blocker(kind: BlockerKind) -> Blocker {
    Blocker::new(kind, "cause")
}

fn then(task: &Task, events: impl IntoIterator<Item = TaskEvent>) -> Task {
    events.into_iter().fold(task.clone(), |task, event| task.apply(&event, LATER).unwrap())
}

fn approval(content: u8) -> TaskEvent {
    TaskEvent::Approved(Approval {
        change_set: Hash::of(&[content]),
        by: "me".into(),
        reason: None,
    })
}

#[test]
fn work_keeps_its_ordinal_all_the_way_and_only_queued_work_lands() {
    let landed = TaskEvent::Landed { inherited: None };
    for steps in 0..worked().len() {
        let early = task(1, spec("a"), worked().into_iter().take(steps));
        assert_eq!(early.apply(&landed, LATER).unwrap_err().fault, Fault::Refused);
    }
    let done = then(&task(1, spec("a"), worked()), [landed]);
    assert_eq!((done.stage(), done.ordinal, done.since), (Stage::Landed, Some(1), 9));
}

#[test]
fn attempts_are_spent_in_place_and_a_retry_goes_to_the_back() {
    let failed = || {
        [TaskEvent::Started { role: Role::Worker }, TaskEvent::Failed(blocker(BlockerKind::Worker))]
    };
    let once = then(&task(1, Spec { attempts: 2, ..spec("a") }, [dispatched()]), failed());
    assert_eq!(
        (once.stage(), once.ordinal, once.feedback.as_deref()),
        (Stage::Running, Some(1), Some("cause"))
    );
    let twice = then(&once, failed());
    assert!(twice.blocker().is_some() && !twice.is_in_line());
    let again = then(&twice, [TaskEvent::Retried { seen: None }]);
    assert_eq!((again.stage(), again.ordinal, again.failures), (Stage::Running, Some(99), 0));
}

#[test]
fn an_approval_is_for_one_change_set() {
    let task = task(1, Spec { review: Some(Review::Manual), ..spec("a") }, worked());
    assert_eq!(task.stage(), Stage::Reviewing);
    assert!(task.apply(&approval(2), LATER).is_err());
    let approved = then(&task, [approval(1)]);
    assert_eq!(then(&approved, [TaskEvent::Submitted, frozen(1)]).stage(), Stage::Queued);
    assert_eq!(then(&approved, [TaskEvent::Submitted, frozen(2)]).stage(), Stage::Reviewing);
}

#[test]
fn a_review_that_is_added_takes_a_task_out_of_the_queue() {
    let spec_with = Spec { review: Some(Review::Manual), ..spec("a") };
    let amended = TaskEvent::Amended {
        spec: spec_with.into(),
        overrides: Default::default(),
        predecessors: vec![],
    };
    assert_eq!(then(&task(1, spec("a"), worked()), [amended]).stage(), Stage::Reviewing);
}

#[test]
fn a_stopped_task_goes_on_where_it_was() {
    for steps in 1..=worked().len() {
        let task = task(1, spec("a"), worked().into_iter().take(steps));
        let stopped = then(&task, [TaskEvent::Stopped]);
        assert!(!stopped.is_in_line());
        assert_eq!(then(&stopped, [TaskEvent::Retried { seen: None }]).state, task.state);
    }
}

#[test]
fn the_winner_does_not_depend_on_which_try_ends_first() {
    let in_state = |state: char| {
        let mut events = worked();
        match state {
            'w' => events.truncate(2),
            'x' => events.push(TaskEvent::Blocked(blocker(BlockerKind::Verify))),
            'p' => events.push(TaskEvent::TryPassed),
            _ => {}
        }
        let try_of = Some(TryOf { task: TaskKey::new("a"), number: 1 });
        let (key, spec, options) = (TaskKey::new("a+1"), spec("a+1"), options());
        let new = NewTask {
            key,
            number: 2,
            run: 1,
            spec,
            overrides: Default::default(),
            predecessors: vec![],
            options,
            try_of,
        };
        then(&Task::begin(&TaskEvent::Added(new.into()), LATER).unwrap(), events)
    };
    let contest = |pick: Pick, states: &str| {
        let tries: Vec<_> = states.chars().map(in_state).collect();
        assert!(tries.iter().all(|it| it.ordinal.is_none()));
        Contest::of(&pick, &tries.iter().collect::<Vec<_>>())
    };
    assert_eq!(contest(Pick::First, "wq"), Contest::Undecided);
    assert_eq!(contest(Pick::First, "xqw"), Contest::Verify(1));
    assert_eq!(contest(Pick::First, "xpw"), Contest::Won(1));
    assert_eq!(contest(Pick::First, "xx"), Contest::Lost(0));
    assert_eq!(contest(Pick::Manual, "pw"), Contest::Undecided);
    assert_eq!(contest(Pick::Manual, "pxp"), Contest::Choose);
}
