//! Splitting a plan into shards.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::str::FromStr;

use iop_overlay::Hash;
use serde::{Deserialize, Serialize};

use crate::spec::Spec;

/// Share `index` of `count`, from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub(super) index: u16,
    pub(super) count: u16,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 1, count: 1 };

    /// Its tasks, in plan order.
    pub fn share(self, plan: &[Spec]) -> Vec<Spec> {
        let own = plan.iter().zip(assign(plan, self.count)).filter(|it| it.1 == self);
        own.map(|it| it.0.clone()).collect()
    }
}

/// The shard of each task. Tasks joined by `after` are a group, and each group in turn goes to the
/// first shard with the fewest tasks.
pub fn assign(plan: &[Spec], count: u16) -> Vec<Shard> {
    let positions: HashMap<_, _> = plan.iter().enumerate().map(|(at, it)| (&it.id, at)).collect();
    let mut neighbours = vec![Vec::new(); plan.len()];
    for (at, spec) in plan.iter().enumerate() {
        for &other in spec.after.iter().filter_map(|id| positions.get(id)) {
            neighbours[at].push(other);
            neighbours[other].push(at);
        }
    }
    let mut shards = vec![None; plan.len()];
    let mut loads: BTreeSet<_> = (1..=count).map(|index| (0, index)).collect();
    for first in 0..plan.len() {
        let (mut load, index) = loads.pop_first().expect("there is at least one shard");
        let mut pending = vec![first];
        while let Some(at) = pending.pop() {
            if shards[at].is_none() {
                shards[at] = Some(Shard { index, count });
                load += 1;
                pending.extend(&neighbours[at]);
            }
        }
        loads.insert((load, index));
    }
    shards.into_iter().flatten().collect()
}

/// Stands for the work that a plan asks for. It leaves out the rules that tasks land by, which are
/// the importer's to set, and the agent that takes a prompt, which may differ between machines.
pub fn plan_hash(plan: &[Spec]) -> Hash {
    let work = plan.iter().map(|it| (&it.id, it.work(), &it.after));
    Hash::of(&serde_json::to_vec(&work.collect::<Vec<_>>()).expect("it is only text"))
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err("a shard is I/N, such as 2/4, with I from 1 to N and N at most 65535"),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl TryFrom<String> for Shard {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}
