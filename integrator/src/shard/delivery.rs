//! A set of exports, matched with the importer's plan: in plan order, and with the gaps named.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use iop_overlay::{Context, Error, Result};

use super::file::{Export, ExportHeader};
use super::foundation::PredecessorWork;
use super::split::{Shard, assign, plan_hash};
use crate::spec::Spec;

/// How many missing tasks or shards are named.
const NAMED: usize = 20;

pub struct Delivery {
    /// In plan order. Each has the importer's rules, and the files of its predecessors are here.
    pub(super) tasks: Vec<(Spec, Export)>,
    positions: HashMap<String, usize>,
    /// What the plan has and the files lack, in words.
    pub missing: Option<String>,
}

impl Delivery {
    /// With an empty `plan` the files give the ids and their order, and each task gets `defaults`.
    /// A task that `is_here` already is not missed.
    pub fn new(
        exports: Vec<Export>,
        plan: &[Spec],
        defaults: &Spec,
        is_here: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let Some(first) = exports.first().map(|it| it.header.clone()) else {
            return Err(Error::new("there is no export to import")
                .hint("give the files that `run --export DIR` wrote, or their directory"));
        };
        let hash = if plan.is_empty() { first.plan } else { plan_hash(plan) };
        let mut placed = BTreeMap::<u32, (Spec, Export)>::new();
        for export in exports {
            let (header, path) = (&export.header, &export.path);
            let same_plan = (header.plan, header.tasks) == (hash, first.tasks);
            let spec = spec_of(header, plan, defaults).filter(|_| same_plan);
            let spec = spec.ok_or_else(|| another_plan(plan)).at("import", path)?;
            if let Some((_, other)) = placed.get(&header.position)
                && (&other.header.task, other.header.change_set) != (&spec.id, header.change_set)
            {
                return Err(twice(other)).at("import", path);
            }
            placed.insert(header.position, (spec, export));
        }
        let missing = missing(&placed, &first, plan, is_here);
        let mut delivery = Self { tasks: Vec::new(), positions: HashMap::new(), missing };
        delivery.keep(placed.into_values().collect())?;
        delivery.drop_orphans(is_here)?;
        Ok(delivery)
    }

    fn keep(&mut self, tasks: Vec<(Spec, Export)>) -> Result<()> {
        self.positions.clear();
        for (at, (spec, export)) in tasks.iter().enumerate() {
            if let Some(other) = self.positions.insert(spec.id.clone(), at) {
                return Err(twice(&tasks[other].1)).at("import", &export.path);
            }
        }
        self.tasks = tasks;
        Ok(())
    }

    /// Leaves out each task that lacks a predecessor, directly or not. One made on other work than
    /// its predecessor's file has is refused.
    fn drop_orphans(&mut self, is_here: &dyn Fn(&str) -> bool) -> Result<()> {
        let (mut dependents, mut lacking) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (at, (spec, Export { header, path, .. })) in self.tasks.iter().enumerate() {
            let mut count = 0;
            for id in &spec.after {
                let (made_on, given) = (header.after.get(id), self.export(id));
                if made_on.zip(given).is_some_and(|(it, given)| *it != given.header.change_set) {
                    let error = Error::new(format!("it was made on another change set of {id}"));
                    return Err(error.hint("take both from one run")).at("import", path);
                } else if made_on.is_some() || given.is_some() || !is_here(id) {
                    dependents.entry(id.clone()).or_default().push(at);
                    count += 1;
                }
            }
            lacking.push(count);
        }
        let mut whole: Vec<_> = (0..lacking.len()).filter(|at| lacking[*at] == 0).collect();
        while let Some(at) = whole.pop() {
            for &dependent in dependents.get(&self.tasks[at].0.id).into_iter().flatten() {
                lacking[dependent] -= 1;
                whole.extend((lacking[dependent] == 0).then_some(dependent));
            }
        }
        let all = std::mem::take(&mut self.tasks).into_iter().zip(lacking);
        let (kept, orphans): (Vec<_>, Vec<_>) = all.partition(|it| it.1 == 0);
        let orphans = orphans.iter().map(|it| &it.0.0.id).filter(|id| !is_here(id));
        if let Some(ids) = listed(orphans) {
            let text = format!("the file of a predecessor is missing for {ids}");
            self.missing = Some(self.missing.iter().fold(text, |b, a| format!("{a}; {b}")));
        }
        self.keep(kept.into_iter().map(|it| it.0).collect())
    }

    fn export(&self, id: &str) -> Option<&Export> {
        self.positions.get(id).map(|at| &self.tasks[*at].1)
    }

    /// The predecessors whose work a task was made on, in the order that its plan gives them.
    pub(super) fn made_on(&self, id: &str) -> Vec<String> {
        let (spec, export) = &self.tasks[self.positions[id]];
        spec.after.iter().filter(|id| export.header.after.contains_key(*id)).cloned().collect()
    }

    pub(super) fn part(&self, id: &str) -> Option<PredecessorWork> {
        let change_set = self.export(id)?.change_set.clone();
        Some(PredecessorWork {
            id: id.into(),
            after: self.made_on(id),
            change_set,
            inherited: None,
        })
    }
}

fn spec_of(header: &ExportHeader, plan: &[Spec], defaults: &Spec) -> Option<Spec> {
    if plan.is_empty() {
        let after = header.after.keys().cloned().collect();
        return Some(Spec { id: header.task.clone(), after, ..defaults.clone() });
    }
    let spec = plan.get(header.position as usize - 1)?;
    (spec.id == header.task && plan.len() == header.tasks as usize).then(|| spec.clone())
}

fn another_plan(plan: &[Spec]) -> Error {
    match plan.is_empty() {
        true => Error::new("it is of another plan than the other files")
            .hint("import each plan's files on their own"),
        false => Error::new("it is of another plan")
            .hint("name the shards' plan with `--plan FILE`; after `run -t`, give `--no-plan`"),
    }
}

fn twice(other: &Export) -> Error {
    Error::new(format!("{} has other work for the same task", other.path.display()))
        .hint("import only one of the two")
}

fn missing(
    placed: &BTreeMap<u32, (Spec, Export)>,
    first: &ExportHeader,
    plan: &[Spec],
    is_here: &dyn Fn(&str) -> bool,
) -> Option<String> {
    let count = first.shard.count;
    let given: BTreeSet<Shard> = placed.values().map(|it| it.1.header.shard).collect();
    let gaps = (1..=first.tasks).filter(|position| !placed.contains_key(position));
    let (tasks, mut shards): (_, BTreeSet<Shard>) = if plan.is_empty() {
        let tasks = gaps.map(|position| format!("task {position} of {}", first.tasks));
        (listed(tasks)?, (1..=count).map(|index| Shard { index, count }).collect())
    } else {
        let gaps = gaps.map(|position| position as usize - 1).filter(|at| !is_here(&plan[*at].id));
        let (gaps, shards): (Vec<_>, _) = (gaps.collect(), assign(plan, count));
        let tasks = gaps.iter().map(|at| format!("{} (shard {})", plan[*at].id, shards[*at]));
        (listed(tasks)?, gaps.iter().map(|at| shards[*at]).collect())
    };
    shards.retain(|shard| !given.contains(shard));
    let shards = listed(shards.iter()).map(|it| format!("shard {it} is missing; "));
    Some(format!("{}there is no file for {tasks}", shards.unwrap_or_default()))
}

/// `None` for no items.
fn listed(mut items: impl Iterator<Item = impl ToString>) -> Option<String> {
    let named: Vec<_> = items.by_ref().take(NAMED).map(|it| it.to_string()).collect();
    let more = if items.next().is_some() { " and more" } else { "" };
    (!named.is_empty()).then(|| named.join(", ") + more)
}
