//! Ids and their `after` lists, checked and ordered: for tasks, repositories and checks alike.

use std::collections::HashMap;

use iop_overlay::{Error, Result};

use super::source::{LocatedText, quote, suggest};

/// How many ids of a cycle an error shows.
const SHOWN: usize = 12;

pub struct Dependent<'n, 'a> {
    pub id: &'n LocatedText<'a>,
    pub after: &'n [LocatedText<'a>],
}

#[derive(Clone, Copy, PartialEq)]
enum VisitMark {
    New,
    OnPath,
    Sorted,
}

/// The nodes' indexes in their given order, but with predecessors pulled ahead. Refuses a
/// duplicate id, a cycle, and a predecessor that is neither a node nor `known`.
pub fn sort(what: &str, nodes: &[Dependent], known: &dyn Fn(&str) -> bool) -> Result<Vec<usize>> {
    let edges = edges(what, nodes, known)?;
    let mut marks = vec![VisitMark::New; nodes.len()];
    let mut sorted = Vec::with_capacity(nodes.len());
    // A depth-first walk on a stack of its own: chains may be as long as the plan.
    let mut path = Vec::new();
    for start in 0..nodes.len() {
        if marks[start] == VisitMark::New {
            marks[start] = VisitMark::OnPath;
            path.push((start, edges[start].iter()));
        }
        while let Some((node, rest)) = path.last_mut() {
            match rest.next().map(|&next| (next, marks[next])) {
                Some((next, VisitMark::New)) => {
                    marks[next] = VisitMark::OnPath;
                    path.push((next, edges[next].iter()));
                }
                Some((next, VisitMark::OnPath)) => {
                    let ring = path.iter().map(|step| step.0).skip_while(|&node| node != next);
                    return Err(cycle(what, &ring.map(|node| nodes[node].id).collect::<Vec<_>>()));
                }
                Some((_, VisitMark::Sorted)) => {}
                None => {
                    marks[*node] = VisitMark::Sorted;
                    sorted.push(*node);
                    path.pop();
                }
            }
        }
    }
    Ok(sorted)
}

/// Each node's predecessors, as indexes.
fn edges(what: &str, nodes: &[Dependent], known: &dyn Fn(&str) -> bool) -> Result<Vec<Vec<usize>>> {
    let mut indexes = HashMap::with_capacity(nodes.len());
    for (index, Dependent { id, .. }) in nodes.iter().enumerate() {
        if let Some(first) = indexes.insert(id.text.as_str(), index) {
            let first = nodes[first].id.place;
            let cause = format!("duplicate {what} `{}`, first at {first}", id.text);
            return Err(id.place.error(cause, "rename one of them"));
        }
    }
    let mut edges = vec![Vec::new(); nodes.len()];
    for (node, edges) in nodes.iter().zip(&mut edges) {
        for LocatedText { text, place } in node.after {
            match indexes.get(text.as_str()) {
                Some(&index) => edges.push(index),
                None if known(text) => {}
                None => {
                    let id = node.id.text.as_str();
                    let others = indexes.keys().copied().filter(|&other| other != id);
                    return Err(place.error(
                        format!("{what} `{id}` comes after unknown {what} {}", quote(text)),
                        suggest(text, others, format!("add that {what}, or do not wait for it")),
                    ));
                }
            }
        }
    }
    Ok(edges)
}

fn cycle(what: &str, ring: &[&LocatedText]) -> Error {
    let mut chain: Vec<&str> = ring.iter().chain(&ring[..1]).map(|id| id.text.as_str()).collect();
    let elided = format!("({} more)", chain.len().saturating_sub(SHOWN));
    if chain.len() > SHOWN + 1 {
        chain.splice(SHOWN - 2..chain.len() - 2, [elided.as_str()]);
    }
    ring[0].place.error(
        format!("{what} `{}` waits for itself, in a cycle: {}", ring[0].text, chain.join(" -> ")),
        "remove one of these dependencies",
    )
}
