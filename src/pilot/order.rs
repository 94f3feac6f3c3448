//! What a user can ask for, each as one call of the API and one line about the result.

use iop_agents::AgentProgram;
use iop_integrator::Task;
use iop_integrator::api::Selection;
use iop_integrator::spec::{Overrides, Spec};
use iop_integrator::task::{Blocker, some_of};
use iop_overlay::{Error, Result};

use crate::output::rows;
use crate::plan::check_id;
use crate::session::{Intent, Session};

/// How many words of a prompt make its task's id.
const ID_WORDS: usize = 3;

#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    Start(Vec<NewWork>),
    Land,
    Pause(bool),
    /// For the task of this name.
    Task(String, TaskOrder),
}

#[derive(Debug, Clone, PartialEq)]
pub enum TaskOrder {
    /// `seen`: the change set that was read.
    Approve {
        by: String,
        reason: Option<String>,
        seen: Option<String>,
    },
    Reject {
        by: String,
        reason: String,
    },
    Tell(String),
    Stop,
    /// A try's number, from 1.
    Pick(u32),
    Retry,
    Sync,
    Submit,
    Defer,
    Undo,
    Discard,
}

/// A task to add.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NewWork {
    /// Without one, its first words.
    pub id: Option<String>,
    pub prompt: Option<String>,
    pub command: Option<String>,
    /// In place of the `agent` setting.
    pub agent: Option<String>,
    pub after: Vec<String>,
}

impl Order {
    pub(super) fn intent(&self) -> Intent {
        if matches!(self, Self::Start(_)) { Intent::Start } else { Intent::Change }
    }

    pub(super) fn carry_out(self, session: &Session) -> Result<String> {
        tracing::debug!(order = ?self, "carrying out");
        match self {
            Self::Start(works) => start(session, works),
            Self::Land => land(session),
            Self::Pause(paused) => {
                session.api.queue().set_paused(paused)?;
                Ok(if paused { "the queue is paused" } else { "the queue goes on" }.into())
            }
            Self::Task(name, order) => order.carry_out(session, &name).map(|it| standing(&it)),
        }
    }
}

impl TaskOrder {
    fn carry_out(self, session: &Session, name: &str) -> Result<Task> {
        let (tasks, queue) = (session.api.tasks(), session.api.queue());
        match self {
            Self::Approve { by, reason, seen } => tasks.approve(name, &by, reason, seen.as_deref()),
            Self::Reject { by, reason } => tasks.reject(name, &by, &reason),
            Self::Retry => queue.retry(name, None).and_then(unless_stopped_by),
            Self::Tell(text) => session.api.agents().tell(name, &text),
            Self::Stop => tasks.stop(name),
            Self::Pick(number) => tasks.pick(name, number),
            Self::Sync => tasks.sync(name),
            Self::Submit => tasks.submit(name),
            Self::Defer => queue.defer(name),
            Self::Undo => queue.undo(name, false, None).and_then(unless_stopped_by),
            Self::Discard => tasks.discard(name),
        }
    }
}

fn unless_stopped_by((task, blocker): (Task, Option<Blocker>)) -> Result<Task> {
    let Some(blocker) = blocker else { return Ok(task) };
    let hint = "`iop-agent integrate undo --help` has the ways past that";
    Err(Error::new(format!("nothing was changed: {}", blocker.summary)).hint(hint))
}

fn standing(task: &Task) -> String {
    let line = format!("{} is {}: {}", task.id(), task.stage(), rows::outcome(task));
    line.trim_end_matches([':', ' ']).into()
}

fn land(session: &Session) -> Result<String> {
    let drained = session.api.queue().drain(None, session.jobs(None), false)?;
    drained.ended?;
    let situation = session.api.reports().situation(Selection::Current(&drained.asked))?;
    let stages = drained.asked.iter().filter_map(|key| situation.task(key)).map(|it| it.stage());
    Ok(if drained.asked.is_empty() { "nothing to land".into() } else { rows::tally(stages, true) })
}

fn start(session: &Session, works: Vec<NewWork>) -> Result<String> {
    let mut specs: Vec<Spec> = Vec::new();
    let given: Vec<_> = works.iter().filter_map(|it| it.id.clone()).collect();
    for work in works {
        let spec = spec_for(session, &work)?;
        let is_free = |id: &String| {
            let is_new = given.contains(id) || specs.iter().any(|it| it.id == *id);
            !is_new && !session.api.reports().knows(id)
        };
        let stem = id_from(spec.work().unwrap_or_default());
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let id = work.id.or_else(|| [stem.clone()].into_iter().chain(numbered).find(is_free));
        let id = id.unwrap_or_default();
        check_id(&id)?;
        specs.push(Spec { id, after: work.after, ..spec });
    }
    let ids: Vec<_> = specs.iter().map(|it| it.id.clone()).collect();
    session.api.runs().add_by_hand(specs, &session.pin_options()?)?;
    Ok(format!("started {}", some_of(&ids)))
}

fn spec_for(session: &Session, work: &NewWork) -> Result<Spec> {
    let given = |text: &Option<String>| text.clone().filter(|it| !it.trim().is_empty());
    let defaults = session.settings.defaults.clone();
    match (given(&work.prompt), given(&work.command)) {
        (None, Some(run)) => Ok(Spec { run: Some(run.as_str().into()), ..defaults }),
        (prompt @ Some(_), None) => {
            let agent = work.agent.as_deref().map(AgentProgram::named).transpose()?;
            let spec = Spec { prompt, run: session.settings.agent.clone(), ..defaults };
            let spec = Overrides { agent, ..Overrides::default() }.lay_over(spec);
            let hint = "set one in iop.toml, as in `agent = { use = \"claude\" }`";
            spec.run
                .is_some()
                .then_some(spec)
                .ok_or(Error::usage("a prompt needs an agent").hint(hint))
        }
        _ => {
            Err(Error::usage("a task needs either a prompt or a command").hint("give one of them"))
        }
    }
}

fn id_from(work: &str) -> String {
    let words = work.split(|it: char| !it.is_ascii_alphanumeric());
    let is_telling = |it: &String| !["", "a", "an", "the", "to"].contains(&it.as_str());
    let words = words.map(|it| it[..it.len().min(12)].to_ascii_lowercase()).filter(is_telling);
    let id = words.take(ID_WORDS).collect::<Vec<_>>().join("-");
    if id.is_empty() { "task".into() } else { id }
}

#[test]
fn an_id_is_made_of_any_text() {
    assert_eq!(id_from("Add a nickname to the profile page"), "add-nickname-profile");
    assert_eq!(id_from("修复 ../ --"), "task");
    let (mut random, alphabet) =
        (fastrand::Rng::with_seed(1), ['a', 'Z', '.', '-', ' ', 'é', '\n']);
    for length in 0..200 {
        let text: String = (0..length).map(|_| random.choice(alphabet).unwrap()).collect();
        check_id(&id_from(&text)).unwrap();
    }
}
