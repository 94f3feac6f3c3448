//! The shapes of ids, and the ids that a word or a range in a sentence stands for.

use std::collections::{BTreeMap, HashMap};

/// `T1`, `T002`, `T2.1` or `T002a`.
pub fn is_task_number(word: &str) -> bool {
    word.strip_prefix(['T', 't']).is_some_and(is_number)
}

/// `AUTH-12`, `US01` or `1.2`.
pub fn is_code(word: &str) -> bool {
    match word.trim_start_matches(|c: char| c.is_ascii_uppercase()) {
        number if number.len() == word.len() => number.contains('.') && is_number(number),
        number => is_number(number.strip_prefix(['-', '_']).unwrap_or(number)),
    }
}

pub fn is_number(word: &str) -> bool {
    let digits = word.strip_suffix(|c: char| c.is_ascii_lowercase()).unwrap_or(word);
    digits.split('.').all(|part| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit()))
}

/// An id such as `AUTH-012a`, as `("auth", [12, 'a'])`: the same however it is padded or cased.
type NumberedId = (String, Vec<u64>);

fn numbered(id: &str) -> Option<NumberedId> {
    let (prefix, number) = id.split_at(id.find(|c: char| c.is_ascii_digit())?);
    let digits = is_number(number).then(|| number.trim_end_matches(char::is_alphabetic))?;
    let letter = number[digits.len()..].bytes().map(|it| Some(it.into()));
    let parts = digits.split('.').map(|it| it.parse().ok()).chain(letter).collect::<Option<_>>()?;
    Some((prefix.trim_end_matches(['-', '_']).to_lowercase(), parts))
}

/// The ids of one checklist. Each is found as its item's index.
#[derive(Default)]
pub struct ChecklistIds {
    exact: HashMap<String, usize>,
    numbered: BTreeMap<NumberedId, usize>,
}

impl ChecklistIds {
    pub fn add(&mut self, id: &str, index: usize) {
        self.exact.insert(id.into(), index);
        self.exact.entry(id.to_lowercase()).or_insert(index);
        self.numbered.extend(numbered(id).map(|key| (key, index)));
    }

    pub fn find(&self, word: &str) -> Option<usize> {
        let exact = self.exact.get(word).or_else(|| self.exact.get(&word.to_lowercase()));
        exact.or_else(|| self.numbered.get(&numbered(word)?)).copied()
    }

    /// Whether a word is numbered as some of the ids are, like `AUTH-99` beside `AUTH-12`.
    pub fn has_series_of(&self, word: &str) -> bool {
        numbered(word).filter(|(prefix, _)| !prefix.is_empty()).is_some_and(|(prefix, _)| {
            let next = self.numbered.range((prefix.clone(), Vec::new())..).next();
            next.is_some_and(|(key, _)| key.0 == prefix)
        })
    }

    /// The items from `first` to `last`, which may lack its prefix. Both must exist.
    pub fn range(&self, first: &str, last: &str) -> Option<Vec<usize>> {
        let (first, (prefix, last)) = (numbered(first)?, numbered(last)?);
        let last = (if prefix.is_empty() { first.0.clone() } else { prefix }, last);
        let exist = [&first, &last].iter().all(|it| self.numbered.contains_key(it));
        let is_range = exist && first.0 == last.0 && first <= last;
        is_range.then(|| self.numbered.range(first..=last).map(|(_, index)| *index).collect())
    }
}
