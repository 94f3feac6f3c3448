//! What a task is asked to do, and the rules that it lands by.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use iop_agents::{Agent, AgentProgram};
use iop_guard::Guard;
use iop_overlay::scope::{Access, Scope};
use serde::{Deserialize, Serialize};

/// The most `tries` of one task.
pub const MOST_TRIES: u32 = 64;

/// The name of the check that a plain `verify` command is.
pub const VERIFY: &str = "verify";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub id: String,
    /// The worker's command: `run`, or `agent` for a task with a prompt. Without one, a person or
    /// an outside agent does the work, and the task is `open` until submitted.
    pub run: Option<Performer>,
    pub prompt: Option<String>,
    /// A free label, such as `implementation`.
    pub kind: Option<String>,
    /// Runs in each new, synced or candidate view.
    pub setup: Option<String>,
    /// Globs, relative to the workspace: all the source that `setup` reads. Empty: it always runs.
    pub setup_inputs: Vec<String>,
    /// Runs once for each dispatch, after `setup`. Every view starts with what it wrote.
    pub prepare: Option<String>,
    /// Runs in each view and candidate before it goes.
    pub teardown: Option<String>,
    /// Runs, unguarded, when it comes to need the user and when its run ends.
    pub notify: Option<String>,
    pub selfcheck: Option<String>,
    pub changes: ChangeRule,
    pub review: Option<Review>,
    /// Runs in the synced view after a conflict or a failed verify.
    pub resolve: Option<Performer>,
    /// All must pass on the candidate. A plain `verify` command is one check named `verify`.
    pub checks: Arc<[Check]>,
    pub verify_mode: VerifyMode,
    pub after: Vec<String>,
    /// The task on whose frozen view it starts.
    pub on: Option<String>,
    /// How many forks do the work. 0 counts as 1.
    pub tries: u32,
    pub pick: Pick,
    /// Who does each try in turn, if `agent` is a list.
    pub try_agents: Vec<Performer>,
    /// How long it may hold up a finished task before it is deferred.
    pub patience: Option<Duration>,
    /// Globs, relative to the workspace. Empty: any path.
    pub paths: Vec<String>,
    /// The repositories that it may write or read. Empty: all, in their declared modes.
    pub repositories: BTreeMap<String, Access>,
    pub isolation: Isolation,
    pub guard: Guard,
    pub cwd: StartPlace,
    /// Its work is done by a program that iop-agent does not start, and so cannot guard.
    pub unguarded: bool,
    pub drift: Drift,
    /// Where git conflicts, merge again by syntax and tokens.
    pub fine_merge: bool,
    /// Globs, relative to the workspace, and the command that makes such a file again after a conflict.
    pub regenerate: BTreeMap<String, String>,
    pub allow_other: bool,
    /// For each command of each role.
    pub timeout: Option<Duration>,
    /// How often the worker may run in all. 0 counts as 1.
    pub attempts: u32,
    /// How often `resolve` may run in all. 0 counts as 1.
    pub resolve_attempts: u32,
    /// The dollars that its agents may spend in all.
    pub max_cost: Option<f64>,
}

impl Spec {
    pub fn can_skip_setup(&self) -> bool {
        self.setup.is_some() && !self.setup_inputs.is_empty()
    }

    /// For a view that is no task's own, and so must leave no branch in the real repository.
    pub fn for_throwaway_view(&self) -> Self {
        match self.isolation {
            Isolation::Worktree => Self { isolation: Isolation::Auto, ..self.clone() },
            _ => self.clone(),
        }
    }

    /// Sets the check named `verify`.
    pub fn set_verify(&mut self, command: &str) {
        let mut checks = self.checks.to_vec();
        match checks.iter_mut().find(|check| check.name == VERIFY) {
            Some(check) => check.run = command.into(),
            None => checks.insert(0, Check::verify(command)),
        }
        self.checks = checks.into();
    }

    pub fn verify(&self) -> Option<&String> {
        self.checks.iter().find(|check| check.name == VERIFY).map(|check| &check.run)
    }

    /// Adds those of `more` that it does not run already, under other names where theirs are taken.
    pub fn add_checks(&mut self, more: &[Check]) {
        let mut checks = self.checks.to_vec();
        let mut names = BTreeMap::<&String, String>::new();
        for check in more {
            let is_same =
                |it: &&Check| (&it.run, &it.repository) == (&check.run, &check.repository);
            if let Some(same) = checks.iter().find(is_same) {
                names.insert(&check.name, same.name.clone());
                continue;
            }
            let mut name = check.name.clone();
            while checks.iter().any(|it| it.name == name) {
                name += "-2";
            }
            let own = |name: &String| self.checks.iter().map(|it| &it.name).find(|it| *it == name);
            let after =
                check.after.iter().filter_map(|it| names.get(it).or(own(it))).cloned().collect();
            names.insert(&check.name, name.clone());
            checks.push(Check { name, after, ..check.clone() });
        }
        self.checks = checks.into();
    }

    /// `None` for a repository outside its scope.
    pub fn access(&self, scope: &Scope, repository: &str) -> Option<Access> {
        let declared = scope.repository(repository).ok()?.access;
        match self.repositories.is_empty() {
            true => Some(declared),
            false => self.repositories.get(repository).map(|access| declared.min(*access)),
        }
    }

    pub fn performer_of_try(&self, number: u32) -> Option<Performer> {
        self.try_agents.iter().cycle().nth(number as usize - 1).or(self.run.as_ref()).cloned()
    }

    /// What one of its tries is asked. A person's review, and any resolver, are for the winner.
    pub fn of_try(&self, number: u32) -> Self {
        let review = self.review.clone().filter(|it| *it != Review::Manual);
        let id = format!("{}+{number}", self.id);
        // Equal shares, so that no try's budget depends on how soon the others spend theirs.
        let max_cost = self.max_cost.map(|all| all / f64::from(self.tries.max(1)));
        Self {
            run: self.performer_of_try(number),
            max_cost,
            try_agents: Vec::new(),
            id,
            review,
            resolve: None,
            after: Vec::new(),
            on: None,
            tries: 1,
            ..self.clone()
        }
    }

    /// The ids of the tasks that must land before it, with `on` last.
    pub fn predecessors(&self) -> impl Iterator<Item = &String> {
        self.after.iter().chain(&self.on)
    }

    /// What makes it this task's work, and no other's: its prompt, or else its command.
    pub fn work(&self) -> Option<&str> {
        match (&self.prompt, &self.run) {
            (Some(work), _) | (_, Some(Performer::Script(work))) => Some(work),
            _ => None,
        }
    }

    /// Its workers, its reviewer and its resolver.
    pub fn performers(&self) -> impl Iterator<Item = &Performer> {
        let reviewer = if let Some(Review::Command(it)) = &self.review { Some(it) } else { None };
        self.run.iter().chain(&self.try_agents).chain(reviewer).chain(&self.resolve)
    }

    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.performers().filter_map(Performer::agent)
    }

    /// A check, after all that it waits for. Checks are stored in such an order.
    pub fn with_predecessors<'a>(&'a self, check: &'a Check) -> Vec<&'a Check> {
        let mut needed = vec![check];
        for earlier in self.checks.iter().rev() {
            if needed.iter().any(|it| it.after.contains(&earlier.name)) {
                needed.insert(0, earlier);
            }
        }
        needed
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Review {
    Manual,
    Command(Performer),
}

/// Who does a role.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Performer {
    /// For `sh -c`.
    Script(String),
    Agent(Agent),
}

impl Performer {
    /// What the user chose of the command that is run.
    pub fn command_line(&self) -> String {
        match self {
            Self::Script(script) => script.clone(),
            Self::Agent(agent) => format!("{} {}", agent.program, agent.args.join(" ")),
        }
    }

    pub fn agent(&self) -> Option<&Agent> {
        if let Self::Agent(agent) = self { Some(agent) } else { None }
    }
}

impl From<&str> for Performer {
    fn from(script: &str) -> Self {
        Self::Script(script.into())
    }
}

impl fmt::Display for Performer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Script(script) => f.write_str(script),
            Self::Agent(agent) => agent.fmt(f),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub name: String,
    pub run: String,
    /// The repository that it starts in. Default: the workspace.
    pub repository: Option<String>,
    /// Further repositories whose source it depends on. With no `repository` either: all.
    pub reads: Vec<String>,
    /// Checks that must pass first.
    pub after: Vec<String>,
    pub timeout: Option<Duration>,
}

impl Check {
    pub fn verify(command: &str) -> Self {
        Self { name: VERIFY.into(), run: command.into(), ..Self::default() }
    }

    pub fn depends_on(&self, repository: &str) -> bool {
        let mut named = self.repository.iter().chain(&self.reads).peekable();
        named.peek().is_none() || named.any(|id| id == repository)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    #[default]
    Auto,
    Overlay,
    Clone,
    Worktree,
}

/// Where commands start under the namespace guard. Under any other it is the view.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StartPlace {
    /// Its path, which shows the view.
    #[default]
    Workspace,
    View,
}

/// How one of the tries that pass is chosen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pick {
    /// The one with the lowest number.
    #[default]
    First,
    Manual,
    /// It prints the number.
    Command(String),
}

/// How the queued tasks are verified.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VerifyMode {
    /// One candidate at a time.
    #[default]
    Serial,
    /// Later candidates too, on the guess that earlier ones pass.
    Parallel,
    /// All as one candidate, which is halved after a failure.
    Batch,
}

/// Whether a task with a prompt has to change something.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeRule {
    #[default]
    Required,
    Optional,
}

/// Which outside changes block a landing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Drift {
    /// Those on a path that the merge writes.
    #[default]
    Paths,
    Any,
    /// Those that do not merge, or fail verify.
    Merge,
}

/// What the command line gave a task. It outlasts every later reading of the plan.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    /// The revision that it starts from. Such a task ends as a branch, and never lands.
    pub from: Option<String>,
    pub verify: Option<String>,
    /// Does the tasks that have a prompt.
    pub agent: Option<AgentProgram>,
    pub setup: Option<String>,
    pub isolation: Option<Isolation>,
    pub tries: Option<u32>,
    pub unguarded: bool,
    /// For a fork: its source's checks and review, where the settings have others.
    pub checks: Vec<Check>,
    pub review: Option<Review>,
    pub reviewer_template: Option<KeptTemplate>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptTemplate {
    /// `None` is the built-in one.
    pub text: Option<String>,
}

impl Overrides {
    /// These, and from `earlier` what these leave open.
    pub fn or(&self, earlier: &Self) -> Self {
        Self {
            from: earlier.from.clone(),
            verify: self.verify.clone().or_else(|| earlier.verify.clone()),
            setup: self.setup.clone().or_else(|| earlier.setup.clone()),
            agent: self.agent.clone().or_else(|| earlier.agent.clone()),
            isolation: self.isolation.or(earlier.isolation),
            tries: self.tries.or(earlier.tries),
            unguarded: self.unguarded || earlier.unguarded,
            checks: earlier.checks.clone(),
            review: earlier.review.clone(),
            reviewer_template: earlier.reviewer_template.clone(),
        }
    }

    pub fn lay_over(&self, mut spec: Spec) -> Spec {
        spec.tries = self.tries.unwrap_or(spec.tries);
        spec.unguarded = self.unguarded;
        if self.setup.is_some() && self.setup != spec.setup {
            // The inputs were those of another command.
            (spec.setup, spec.setup_inputs) = (self.setup.clone(), Vec::new());
        }
        self.verify.iter().for_each(|command| spec.set_verify(command));
        if !self.checks.is_empty() {
            spec.add_checks(&self.checks);
        }
        spec.review = self.review.clone().or(spec.review);
        // A table for the same program keeps its model and arguments.
        let set = spec.run.as_ref().and_then(Performer::agent).map(|it| &it.program);
        if let Some(program) =
            self.agent.as_ref().filter(|it| spec.prompt.is_some() && set != Some(it))
        {
            spec.run = Some(Performer::Agent(program.clone().into()));
            spec.try_agents.clear();
        }
        Spec { isolation: self.isolation.unwrap_or(spec.isolation), ..spec }
    }
}
