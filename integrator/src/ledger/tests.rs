use iop_overlay::{Error, Fault};

use super::*;
use crate::observer::Observer;
use crate::spec::Spec;
use crate::task::samples::*;
use crate::task::{Blocker, BlockerKind, Stage, Task, TaskEvent, TaskKey};

fn ledger() -> Ledger {
    Ledger::empty(Observer::new(|_| {})).unwrap()
}

fn add(ledger: &Ledger, run: u64, spec: Spec, events: Vec<TaskEvent>) -> TaskKey {
    let predecessors = spec.predecessors().map(TaskKey::new).collect();
    let added = ledger.write(Survive::Crash, |it| {
        it.add(run, spec, &Default::default(), predecessors, &options())
    });
    let key = added.unwrap().key.clone();
    append(ledger, &key, events);
    key
}

fn append(ledger: &Ledger, key: &TaskKey, events: Vec<TaskEvent>) {
    events.into_iter().for_each(|event| _ = ledger.append(key, Survive::Crash, event).unwrap());
}

fn landed() -> Vec<TaskEvent> {
    vec![TaskEvent::Landed { inherited: None }]
}

#[test]
fn an_id_means_its_unfinished_task_or_else_its_newest() {
    let ledger = ledger();
    let named =
        |name: &str| ledger.read(|it| it.named(name)).map(|it| it.run).map_err(|it| it.fault);
    let shadowed = || ledger.read(|rows| rows.shadowed()).unwrap();
    let first = add(&ledger, 1, spec("a"), vec![]);
    let second = add(&ledger, 2, spec("a"), vec![]);
    assert_eq!(
        (named("a"), named("1/a"), named("3/a")),
        (Err(Fault::Ambiguous), Ok(1), Err(Fault::NotFound))
    );
    assert_eq!(shadowed().len(), 2);
    append(&ledger, &second, vec![TaskEvent::Discarded]);
    assert_eq!((named("a"), shadowed()), (Ok(1), vec![second]));
    append(&ledger, &first, vec![TaskEvent::Discarded]);
    assert_eq!((named("a"), shadowed()), (Ok(2), vec![first]));
}

#[test]
fn a_refused_event_or_a_failed_transaction_leaves_no_trace() {
    let ledger = ledger();
    let key = add(&ledger, 1, spec("a"), vec![]);
    assert!(ledger.append(&key, Survive::Crash, TaskEvent::Submitted).is_err());
    let failed = ledger.write(Survive::Crash, |rows| {
        rows.append(&key, dispatched()).and(Err::<(), _>(Error::new("")))
    });
    assert!(failed.is_err());
    assert_eq!(ledger.read(|rows| Ok((rows.version()?, rows.head()?))).unwrap(), (1, None));
    append(&ledger, &key, worked());
    let task = ledger.task(&key).unwrap();
    assert_eq!(task.ordinal, Some(1));
    assert_eq!(Task::replay(&ledger.read(|rows| rows.timeline(&key)).unwrap()).unwrap(), task);
}

#[test]
fn a_task_is_ready_once_its_last_predecessor_has_landed() {
    let ledger = ledger();
    let ready = || ledger.read(|rows| rows.ready()).unwrap().len();
    let keys = ["a", "b"].map(|id| add(&ledger, 1, spec(id), worked()));
    add(&ledger, 1, Spec { after: vec!["a".into(), "b".into()], ..spec("c") }, vec![]);
    append(&ledger, &keys[0], landed());
    assert_eq!(ready(), 0);
    append(&ledger, &keys[1], landed());
    assert_eq!(ready(), 1);
}

#[test]
fn a_stack_keeps_its_places_behind_the_task_below() {
    let ledger = ledger();
    let on = |id, below: &str| Spec { on: Some(below.into()), ..spec(id) };
    let line =
        || ledger.read(|it| it.line(0, 9)).unwrap().iter().map(|it| it.id()).collect::<String>();
    let [c, b] = [on("c", "b"), on("b", "a")].map(|spec| add(&ledger, 1, spec, vec![]));
    let a = add(&ledger, 1, spec("a"), vec![dispatched()]);
    add(&ledger, 1, spec("x"), vec![dispatched()]);
    assert_eq!(line(), "abcx");
    append(&ledger, &a, vec![TaskEvent::Blocked(Blocker::new(BlockerKind::Worker, ""))]);
    assert_eq!(line(), "x");
    append(&ledger, &a, vec![TaskEvent::Submitted, frozen(1)]);
    assert_eq!(line(), "xabc");
    let change_set = ledger.task(&a).unwrap().revisions[0].change_set;
    append(
        &ledger,
        &b,
        vec![dispatched(), TaskEvent::Stacked { on: Some(change_set), inherited: None }],
    );
    append(&ledger, &a, vec![TaskEvent::Submitted, frozen(2)]);
    assert_eq!(
        ledger.task(&b).unwrap().blocker().unwrap().summary,
        "it stands on a, which was revised"
    );
    assert_eq!((line(), ledger.task(&c).unwrap().stage()), ("xa".into(), Stage::Waiting));
}
