//! Dependencies and limits that a checklist states in words. Each is obeyed, or refused.

use std::ops::Range;

use iop_overlay::{Error, Result};

use super::ids::{ChecklistIds, is_code, is_number, is_task_number};
use super::words::ProseWord;
use crate::plan::limits::PlanBudget;
use crate::plan::source::{LocatedText, PlanFile};
use crate::plan::task::PlannedTask;

/// What a phrase says of the tasks that follow it.
#[derive(Clone, Copy, PartialEq)]
enum Relation {
    /// They come first, and the phrase can hardly mean anything else.
    DependsOn,
    /// They come first, if it is tasks that follow.
    After,
    Before,
}

/// The choices for a phrase's first word, and for its second if it has one. The first match counts.
const PHRASES: [(&str, &str, Relation); 9] = [
    ("depends depend dependent", "on upon", Relation::DependsOn),
    ("blocked", "by on", Relation::DependsOn),
    ("depends depends_on depends-on dependson blocked-by blocked_by", "", Relation::DependsOn),
    ("waits wait waiting builds build based relies depending", "for on upon", Relation::After),
    ("required needed followed prerequisite prereq", "by for of", Relation::Before),
    ("prior", "to", Relation::Before),
    ("after once needs need requires require follows following", "", Relation::After),
    (
        "dependency dependencies dep deps prerequisite prerequisites prereq prereqs",
        "",
        Relation::After,
    ),
    ("before blocks block blocking unblocks precedes then -> --> => →", "", Relation::Before),
];
const FILLERS: &str = ": = [ ( # - the both task tasks item items step steps completion of";
const SEPARATORS: &str = ", ; and & + /";
const RANGE_WORDS: &str = "- – — .. ... … ~ to through thru";
const NOTHING: &str = "none nothing no n na — –";

/// A task that a sentence names.
#[derive(Clone, Copy)]
enum Mention<'t> {
    Item(usize),
    /// One of an earlier run, or a slip. Ordering the plan tells which.
    Elsewhere(&'t str),
}

pub struct RemarkReader<'r, 'a> {
    pub source: &'a PlanFile,
    pub ids: &'r ChecklistIds,
    pub known: &'r dyn Fn(&str) -> bool,
    pub tasks: &'r mut [PlannedTask<'a>],
    pub budget: &'r mut PlanBudget,
}

impl<'a> RemarkReader<'_, 'a> {
    /// Reads the text of an item that is not ticked.
    pub fn read_item(&mut self, index: usize, words: &[ProseWord<'a>]) -> Result<()> {
        self.refuse_limits(words)?;
        for (at, relation, length) in phrases(words) {
            let (phrase, rest) = (words[at], &words[at + length..]);
            let is_certain = relation == Relation::DependsOn && phrase.starts_clause;
            let takes_names = relation == Relation::DependsOn || phrase.starts_clause;
            let (mentions, is_whole) = self.list(rest, is_certain, takes_names)?;
            let is_unclear = match mentions.is_empty() {
                true if is_certain => !says_nothing(rest),
                true => phrase.starts_clause && relation == Relation::After && points_back(rest),
                false => is_certain && !is_whole,
            };
            if is_unclear {
                return Err(self.error(
                    phrase,
                    "this names a dependency, but not by a task's id",
                    "write [depends:ID], and give that item an [id:ID] if it has none; \
                     if it is only text, put it in backticks",
                ));
            }
            self.order(&[Mention::Item(index)], relation, &mentions, phrase)?;
        }
        Ok(())
    }

    /// Reads a sentence outside the items, such as `T008 blocks T009`. A title has items below it.
    pub fn read_sentence(&mut self, words: &[ProseWord<'a>], is_title: bool) -> Result<()> {
        self.refuse_limits(words)?;
        let phrases: Vec<_> = phrases(words).collect();
        if phrases.is_empty() {
            return Ok(());
        }
        let starts = [0].into_iter().chain(phrases.iter().map(|(at, _, length)| at + length));
        let ends = phrases.iter().map(|phrase| phrase.0).chain([words.len()]);
        let sides = starts.zip(ends).map(|(start, end)| self.all_in(words, start..end));
        let sides = sides.collect::<Result<Vec<_>>>()?;
        let is_open = |it: &&Mention| matches!(it, Mention::Item(it) if !self.tasks[*it].done);
        let open = sides.iter().flatten().filter(is_open).count();
        for (&(at, relation, length), pair) in phrases.iter().zip(sides.windows(2)) {
            let (phrase, rest) = (words[at], &words[at + length..]);
            if !pair[0].is_empty() && !pair[1].is_empty() {
                self.order(&pair[0], relation, &pair[1], phrase)?;
                continue;
            }
            let is_label = match relation {
                Relation::DependsOn => is_title || phrase.starts_line || names_a_section(words),
                Relation::After => {
                    is_title
                        && phrase.starts_clause
                        && !phrase.starts_line
                        && rest.iter().any(|it| !it.is_punctuation())
                        || phrase.starts_line && points_back(rest)
                }
                Relation::Before => false,
            };
            let names_open = relation != Relation::Before
                && phrase.starts_clause
                && open == 1
                && !pair[1].is_empty();
            if open > 1 || names_open || is_label && pair[1].is_empty() && !says_nothing(rest) {
                return Err(self.error(
                    phrase,
                    "this states an order, but not which task waits for which",
                    "write it with ids, as in `T4-T9 depend on T1-T3`, or put [depends:T1] on each item that waits; \
                     if it is only text, put it in <!-- a comment -->",
                ));
            }
        }
        Ok(())
    }

    fn error(&self, word: ProseWord, cause: &str, hint: &str) -> Error {
        self.source.at(word.offset).error(cause, hint)
    }

    /// Refuses `paths: src` outside a tag.
    fn refuse_limits(&self, words: &[ProseWord]) -> Result<()> {
        for (at, pair) in words.windows(2).enumerate() {
            let follows = |choices| at > 0 && words[at - 1].is_any(choices);
            let is_label = pair[0].is_any("paths")
                && (pair[0].starts_clause || follows("allowed only"))
                || pair[0].is_any("path") && follows("( [ {");
            if is_label && pair[1].is_any(": = ：") {
                let hint =
                    "write [paths:...] on the item, or put it in backticks if it is only text";
                return Err(self.error(
                    pair[0],
                    "this looks like a limit on paths, but is no tag",
                    hint,
                ));
            }
        }
        Ok(())
    }

    fn order(
        &mut self,
        subjects: &[Mention],
        relation: Relation,
        objects: &[Mention],
        phrase: ProseWord,
    ) -> Result<()> {
        let place = self.source.at(phrase.offset);
        let (later, earlier) =
            if relation == Relation::Before { (objects, subjects) } else { (subjects, objects) };
        self.budget.add_bytes(later.len() * earlier.len() * 2 * size_of::<LocatedText>(), place)?;
        for later in later {
            let Mention::Item(later) = *later else { continue };
            for earlier in earlier {
                let text = match *earlier {
                    _ if self.tasks[later].done => continue,
                    Mention::Item(it) if it == later => continue,
                    Mention::Item(it) => self.tasks[it].id.text.clone(),
                    Mention::Elsewhere(id) => id.into(),
                };
                self.tasks[later].after.push(LocatedText { text, place });
            }
        }
        Ok(())
    }

    /// The tasks that `words` start by listing, and whether that list holds nothing else.
    fn list(
        &mut self,
        mut words: &[ProseWord<'a>],
        is_certain: bool,
        takes_names: bool,
    ) -> Result<(Vec<Mention<'a>>, bool)> {
        let (mut mentions, mut expects_more) = (Vec::new(), false);
        while let [word, rest @ ..] = words {
            if let Some(length) = self.mention(words, takes_names, &mut mentions)? {
                (words, expects_more) = (&words[length..], false);
                continue;
            }
            if word.is_any(SEPARATORS) {
                expects_more = !word.is_any(";");
            } else if word.is_any("(") && !mentions.is_empty() {
                // A gloss, as in `T1 (the schema) and T2`.
                let Some(end) = rest.iter().take(20).position(|it| it.is_any(")")) else { break };
                if phrases(&rest[..end]).next().is_none() {
                    words = &rest[end + 1..];
                    continue;
                }
                break;
            } else if is_certain && (is_code(word.text) || (self.known)(word.text)) {
                mentions.push(Mention::Elsewhere(word.text));
                expects_more = false;
            } else if !word.is_any(FILLERS) && !word.is_any("]") {
                break;
            }
            words = rest;
        }
        let goes_on = phrase_at(words).is_some();
        // An id further on in the same remark would be missed.
        let remark = words.iter().take(20).take_while(|it| !it.is_any(") . ;") && !it.starts_line);
        let is_missed =
            remark.into_iter().any(|it| is_task_number(it.text) || self.ids.has_series_of(it.text));
        Ok((mentions, goes_on || !expects_more && !is_missed))
    }

    /// Every task that some of a sentence's words name.
    fn all_in(&mut self, words: &[ProseWord<'a>], part: Range<usize>) -> Result<Vec<Mention<'a>>> {
        let (mut mentions, mut words) = (Vec::new(), &words[part]);
        // A name such as `api` is a task only where the sentence holds nothing but names.
        let is_name = |it: &ProseWord| {
            it.is_punctuation() || it.is_any("and") || self.ids.find(it.text).is_some()
        };
        let takes_names = words.iter().all(is_name);
        while !words.is_empty() {
            words = &words[self.mention(words, takes_names, &mut mentions)?.unwrap_or(1)..];
        }
        mentions.retain(|it| matches!(it, Mention::Item(_)));
        Ok(mentions)
    }

    /// Adds the task or the range that `words` start with, and says how many words that took. An
    /// id such as `api` or `1.2` could be plain text, and counts only with `takes_names`.
    fn mention(
        &mut self,
        words: &[ProseWord<'a>],
        takes_names: bool,
        mentions: &mut Vec<Mention<'a>>,
    ) -> Result<Option<usize>> {
        let first = words[0].text.trim_end_matches("'s").trim_end_matches("’s");
        let is_id = |word: &str| is_task_number(word) || self.ids.has_series_of(word);
        let item = |word: &str| self.ids.find(word).filter(|_| takes_names || is_id(word));
        let is_end = |word: &str| is_id(word) || is_number(word);
        let joined = first
            .match_indices(['-', '.'])
            .map(|(at, _)| (&first[..at], first[at..].trim_start_matches(['-', '.']), 1));
        let spaced = match words {
            [_, between, last, ..] if between.is_any(RANGE_WORDS) && !between.starts_line => {
                Some((first, last.text, 3))
            }
            _ => None,
        };
        let mut ranges = spaced
            .into_iter()
            .chain(joined.filter(|_| self.ids.find(first).is_none() && !is_id(first)));
        let range =
            ranges.find(|(from, to, _)| (is_id(from) || item(from).is_some()) && is_end(to));
        if let Some((from, to, length)) = range {
            let items = self.ids.range(from, to).ok_or_else(|| {
                let cause =
                    format!("the range from `{from}` to `{to}` does not run between two items");
                self.error(words[0], &cause, "correct its ends, or list the ids")
            })?;
            self.budget
                .add_bytes(items.len() * size_of::<Mention>(), self.source.at(words[0].offset))?;
            mentions.extend(items.into_iter().map(Mention::Item));
            return Ok(Some(length));
        }
        let mention =
            item(first).map(Mention::Item).or(is_id(first).then_some(Mention::Elsewhere(first)));
        mentions.extend(mention);
        Ok(mention.map(|_| 1))
    }
}

/// The phrase that `words` start with, and how many words it has.
fn phrase_at(words: &[ProseWord]) -> Option<(Relation, usize)> {
    PHRASES.iter().find_map(|&(first, second, relation)| {
        let is_whole = || second.is_empty() || words.get(1).is_some_and(|it| it.is_any(second));
        (words.first().filter(|it| !it.is_code)?.is_any(first) && is_whole())
            .then_some((relation, 1 + usize::from(!second.is_empty())))
    })
}

/// Each phrase that is not denied: where it is, what it says, and how many words it has.
fn phrases<'w>(words: &'w [ProseWord]) -> impl Iterator<Item = (usize, Relation, usize)> + 'w {
    let denies = |it: &ProseWord| {
        it.is_any("not no never") || it.text.ends_with("n't") || it.text.ends_with("n’t")
    };
    (0..words.len()).filter_map(move |at| {
        let (relation, length) = phrase_at(&words[at..])?;
        let is_denied = !words[at].starts_clause && words[..at].last().is_some_and(denies);
        match (is_denied, words[at].is_any("before")) {
            (true, true) => Some((at, Relation::After, length)),
            (true, false) => None,
            _ => Some((at, relation, length)),
        }
    })
}

fn names_a_section(words: &[ProseWord]) -> bool {
    let kinds = "phase stage section part wave milestone step";
    words.windows(2).any(|pair| pair[0].is_any(kinds) && is_number(pair[1].text))
}

fn says_nothing(words: &[ProseWord]) -> bool {
    let first = words.iter().find(|it| !it.is_any(": = -"));
    first.is_none_or(|it| it.is_any(NOTHING) || it.is_any(") ]"))
}

/// Whether words point at other items by their place, as `#2`, `step 1` and `the above` do.
fn points_back(words: &[ProseWord]) -> bool {
    let words = &words[words.iter().take_while(|it| it.is_any(": the all of")).count()..];
    match words {
        [first, ..] if first.is_any("above") => true,
        [first, second, rest @ ..] if first.is_any("# task tasks item items step steps phase") => {
            is_number(second.text)
                && rest.first().is_none_or(|it| {
                    it.is_punctuation() || it.starts_line || it.is_any("and is are")
                })
        }
        [first, rest @ ..]
            if first.is_any("previous preceding prior first last other others")
                || first.text.bytes().all(|it| it.is_ascii_digit()) =>
        {
            rest.first()
                .is_none_or(|it| it.is_any(") ] . task tasks item items step steps one phase"))
        }
        _ => false,
    }
}
