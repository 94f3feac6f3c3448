//! Reads paths from other tools' TOML files.

use std::fs;
use std::path::PathBuf;

use crate::places::expand_home;

/// A tool's files, the one that wins first. One that is missing or broken has no settings.
pub(crate) struct ToolSettings(Vec<toml::Value>);

impl ToolSettings {
    pub fn read(files: &[PathBuf]) -> Self {
        let parse = |file| {
            let text = fs::read_to_string(file).ok()?;
            text.trim_start_matches('\u{feff}').parse().ok().map(toml::Value::Table)
        };
        Self(files.iter().filter_map(parse).collect())
    }

    pub fn path(&self, keys: &[&str]) -> Option<PathBuf> {
        let values =
            self.0.iter().filter_map(|top| keys.iter().try_fold(top, |it, key| it.get(key)));
        values.filter_map(toml::Value::as_str).next().map(expand_home)
    }
}
