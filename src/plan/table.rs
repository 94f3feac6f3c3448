//! TOML tables whose values know their place, read as the types that plans use.

use std::time::Duration;

use bytesize::ByteSize;
use iop_overlay::{Error, Result};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::id::check_id;
use super::source::{FilePosition, LocatedText, PlanFile, quote, suggest};

/// Linux passes no longer argument to `sh -c`.
const MAX_COMMAND_BYTES: usize = (128 << 10) - 1;
/// Far from where adding it to a clock's reading would overflow.
const MAX_DURATION: Duration = Duration::from_hours(100 * 366 * 24);

pub struct TomlTable<'a> {
    pub place: FilePosition<'a>,
    /// In the file's order, so that the first fault is the one reported.
    pub entries: Vec<TomlEntry<'a>>,
}

pub struct TomlEntry<'a> {
    pub key: String,
    pub place: FilePosition<'a>,
    value: Spanned<DeValue<'a>>,
}

impl<'a> TomlTable<'a> {
    pub fn parse(source: &'a PlanFile) -> Result<Self> {
        let table = DeTable::parse(&source.text).map_err(|error| {
            source.at(error.span().map_or(0, |span| span.start)).error(
                format!("invalid TOML: {}", error.message().replace(char::is_control, " ")),
                "text needs straight quotes, comments start with #, each task starts with \
                 [[task]], and a checklist's name ends in .md",
            )
        })?;
        Ok(Self::new(source.at(0), table.into_inner()))
    }

    fn new(place: FilePosition<'a>, table: DeTable<'a>) -> Self {
        let mut entries = Vec::new();
        for (key, value) in table {
            let place = place.source.at(key.span().start);
            entries.push(TomlEntry { key: key.into_inner().into_owned(), place, value });
        }
        entries.sort_by_key(|entry| entry.place.offset);
        Self { place, entries }
    }

    pub fn get(&self, key: &str) -> Option<&TomlEntry<'a>> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub fn require(&self, key: &str, owner: &str) -> Result<&TomlEntry<'a>> {
        self.get(key).ok_or_else(|| {
            let hint = format!("add a line: {key} = \"...\"");
            self.place.error(format!("this {owner} has no `{key}`"), hint)
        })
    }

    /// Refuses a key that is not `known`. For those in `elsewhere`, `there` says where they go.
    pub fn allow(&self, known: &[&str], elsewhere: &[&str], there: &str) -> Result<()> {
        let Some(entry) = self.entries.iter().find(|entry| !known.contains(&&*entry.key)) else {
            return Ok(());
        };
        let key = entry.key.as_str();
        if elsewhere.contains(&key) {
            return Err(entry.place.error(format!("`{key}` does not belong here"), there));
        }
        let meant = match key {
            "depends" | "depends_on" | "dependencies" | "needs" => "after",
            "command" | "cmd" | "script" => "run",
            "repo" | "repos" => "repositories",
            "name" => "id",
            "retries" => "attempts",
            _ => key,
        };
        let all = format!("the keys here are {}", known.join(", "));
        let hint = suggest(meant, known.iter().copied(), all);
        Err(entry.place.error(format!("unknown key {}", quote(key)), hint))
    }
}

impl<'a> TomlEntry<'a> {
    pub fn error(&self, fault: impl std::fmt::Display, hint: impl std::fmt::Display) -> Error {
        self.place.error(format!("`{}` {fault}", self.key), hint)
    }

    fn expected(&self, what: &str, example: &str) -> Error {
        let found = match self.value.get_ref() {
            DeValue::String(text) => quote(text),
            DeValue::Integer(number) => quote(number.as_str()).replace('"', ""),
            DeValue::Boolean(flag) => flag.to_string(),
            other => format!("this {}", other.type_str()),
        };
        let example = match example.starts_with("[[") {
            true => format!("start each one with the line {example}"),
            false => format!("for example: {} = {example}", self.key),
        };
        self.error(format!("must be {what}, not {found}"), example)
    }

    fn deserialize<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(ValueDeserializer::from(self.value.clone())).ok()
    }

    /// `false` turns off what a default or an earlier file set.
    pub fn optional<T>(&self, read: fn(&Self) -> Result<T>) -> Result<Option<T>> {
        match self.value.get_ref() {
            DeValue::Boolean(false) => Ok(None),
            _ => read(self).map(Some),
        }
    }

    pub fn text(&self) -> Result<String> {
        let text = self.value.get_ref().as_str();
        self.checked(text.ok_or_else(|| self.expected("text in quotes", "\"...\""))?)
    }

    fn checked(&self, text: &str) -> Result<String> {
        if text.trim().is_empty() {
            let hint = "fill it in or remove it; the value false turns off a default";
            return Err(self.error("is empty", hint));
        }
        if text.contains('\0') {
            return Err(self.error("holds a NUL", "remove it"));
        }
        Ok(text.into())
    }

    pub fn word(&self) -> Result<LocatedText<'a>> {
        Ok(LocatedText { text: self.text()?, place: self.place })
    }

    pub fn id(&self) -> Result<LocatedText<'a>> {
        let word = self.word()?;
        check_id(&word.text).map_err(|error| self.place.locate(error))?;
        Ok(word)
    }

    pub fn command(&self) -> Result<String> {
        let command = self.text()?;
        if command.len() > MAX_COMMAND_BYTES {
            let hint = "move it to a script, or give long text as `prompt`";
            return Err(self.error("is longer than the 128 KiB that Linux allows", hint));
        }
        Ok(command)
    }

    /// A list of texts. One text alone counts as a list of one.
    pub fn words(&self) -> Result<Vec<LocatedText<'a>>> {
        let word = |value: &Spanned<DeValue>| {
            let wrong = || self.expected("a list of texts in quotes", r#"["a", "b"]"#);
            let text = self.checked(value.get_ref().as_str().ok_or_else(wrong)?)?;
            Ok(LocatedText { text, place: self.place.source.at(value.span().start) })
        };
        match self.value.get_ref() {
            DeValue::Array(values) => values.iter().map(word).collect(),
            _ => Ok(vec![word(&self.value)?]),
        }
    }

    /// A list's items, or else this alone.
    pub fn items(&self) -> Vec<Self> {
        let item = |value: &Spanned<DeValue<'a>>| Self {
            key: self.key.clone(),
            place: self.place.source.at(value.span().start),
            value: value.clone(),
        };
        match self.value.get_ref() {
            DeValue::Array(values) => values.iter().map(item).collect(),
            _ => vec![item(&self.value)],
        }
    }

    pub fn flag(&self) -> Result<bool> {
        self.deserialize().ok_or_else(|| self.expected("true or false", "true"))
    }

    pub fn count(&self) -> Result<u32> {
        let count = self.deserialize().filter(|&count| count > 0);
        count.ok_or_else(|| self.expected("a whole number of at least 1", "2"))
    }

    pub fn dollars(&self) -> Result<f64> {
        let amount = self.deserialize().filter(|it: &f64| it.is_finite() && *it >= 0.01);
        amount.ok_or_else(|| self.expected("a number of dollars, of at least 0.01", "5.00"))
    }

    /// One of an enum's names, which `names` lists for the error.
    pub fn choice<T: DeserializeOwned>(&self, names: &[&str]) -> Result<T> {
        let what = format!("one of {}", names.join(", "));
        self.deserialize().ok_or_else(|| self.expected(&what, &quote(names[0])))
    }

    pub fn duration(&self) -> Result<Duration> {
        // To humantime `30M` is thirty months, which nobody who writes it means.
        let text = self.value.get_ref().as_str().filter(|text| !text.trim_end().ends_with('M'));
        text.and_then(|text| humantime::parse_duration(text).ok())
            .filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION)
            .ok_or_else(|| {
                let what = "a duration with a unit (s, m, h, d), above zero and up to 100 years";
                self.expected(what, r#""1h 30m""#)
            })
    }

    pub fn size(&self) -> Result<u64> {
        let text = self.value.get_ref().as_str().map(str::trim);
        text.filter(|text| *text == "0" || text.ends_with(char::is_alphabetic))
            .and_then(|text| text.parse::<ByteSize>().ok())
            .map(|size| size.as_u64())
            .ok_or_else(|| self.expected("a size with a unit", r#""20GiB""#))
    }

    pub fn table(&self) -> Result<TomlTable<'a>> {
        self.table_of(&self.value).ok_or_else(|| self.expected("a table", "{ ... }"))
    }

    pub fn tables(&self) -> Result<Vec<TomlTable<'a>>> {
        let values = self.value.get_ref().as_array();
        let tables = values.and_then(|values| values.iter().map(|v| self.table_of(v)).collect());
        tables.ok_or_else(|| self.expected("a list of tables", &format!("[[{}]]", self.key)))
    }

    fn table_of(&self, value: &Spanned<DeValue<'a>>) -> Option<TomlTable<'a>> {
        let place = self.place.source.at(value.span().start);
        Some(TomlTable::new(place, value.get_ref().as_table()?.clone()))
    }
}
