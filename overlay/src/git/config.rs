//! A repository's effective configuration, as git itself lists it.

use std::path::Path;

use bstr::{BString, ByteSlice};

use super::command::output;
use crate::Result;
use crate::path::as_path;

/// Where a setting comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SettingSource {
    /// The system's or the user's files.
    User,
    /// A file that one of those includes only for some directories.
    Conditional,
    Repository,
    /// `GIT_CONFIG_COUNT`.
    Environment,
}

#[derive(Debug, Clone)]
pub struct GitSetting {
    /// `section.name` or `section.subsection.name`. Only the subsection has upper case.
    pub key: BString,
    /// `None` for a bare name, which means true.
    pub value: Option<BString>,
    pub source: SettingSource,
}

impl GitSetting {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        let (key, value) = (key.as_ref().into(), Some(value.as_ref().into()));
        Self { key, value, source: SettingSource::Repository }
    }

    /// The section, the subsection and the name.
    pub fn parts(&self) -> (&[u8], Option<&[u8]>, &[u8]) {
        let (section, rest) = self.key.split_once_str(".").unwrap_or((b"", &self.key));
        match rest.rsplit_once_str(".") {
            Some((subsection, name)) => (section, Some(subsection), name),
            None => (section, None, rest),
        }
    }
}

/// Every setting that git obeys in a work tree, weakest first, with includes resolved. `own` is the
/// repository's config file. Git skips that if another user owns the repository, unless `insist`.
pub fn ask(work_tree: &Path, own: &Path, insist: bool) -> Result<Vec<GitSetting>> {
    let arguments = ["--git-dir=.git", "config", "--list", "--null", "--show-origin"];
    let text = output(work_tree, &[], &arguments[usize::from(!insist)..], b"")?;
    let own = own.canonicalize().ok();
    let is_own =
        |file: &[u8]| own.is_some() && work_tree.join(as_path(file)).canonicalize().ok() == own;
    Ok(parse(&text, is_own))
}

fn parse(text: &[u8], is_own: impl Fn(&[u8]) -> bool) -> Vec<GitSetting> {
    let (mut fields, mut settings) = (text.split_str("\0"), Vec::new());
    let (mut source, mut last, mut includer) = (SettingSource::User, &b""[..], None);
    while let Some((origin, entry)) = fields.next().zip(fields.next()) {
        if origin != last {
            source = match origin.strip_prefix(b"file:") {
                None => SettingSource::Environment,
                Some(_) if source == SettingSource::Environment => source,
                Some(file) if source == SettingSource::Repository || is_own(file) => {
                    SettingSource::Repository
                }
                Some(_) if includer.is_some_and(|it| it != origin) => SettingSource::Conditional,
                Some(_) => SettingSource::User,
            };
            last = origin;
        }
        let (key, value) =
            entry.split_once_str("\n").map_or((entry, None), |it| (it.0, Some(it.1)));
        if source == SettingSource::User {
            includer = key.starts_with(b"includeif.gitdir").then_some(origin);
        }
        if !key.starts_with(b"include.") && !key.starts_with(b"includeif.") {
            settings.push(GitSetting { key: key.into(), value: value.map(Into::into), source });
        }
    }
    settings
}

/// The text of a config file with these settings.
pub fn render<'a>(settings: impl IntoIterator<Item = &'a GitSetting>) -> Vec<u8> {
    let quote = |text: &[u8]| {
        let text = text.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
        [b"\"", &text[..], b"\""].concat()
    };
    let (mut text, mut header) = (Vec::new(), None);
    for setting in settings {
        let (section, subsection, name) = setting.parts();
        if header.replace((section, subsection)) != Some((section, subsection)) {
            let subsection = subsection.map(|it| [b" ", &quote(it)[..]].concat());
            text.extend([b"[", section, &subsection.unwrap_or_default(), b"]\n"].concat());
        }
        // Tools that read this file without git do not all know of quotes.
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\#;".contains(byte);
        let value = match &setting.value {
            Some(value) if value.iter().all(is_plain) => [b" = ", &value[..]].concat(),
            Some(value) => [b" = ", &quote(value)[..]].concat(),
            None => Vec::new(),
        };
        text.extend([b"\t", name, &value, b"\n"].concat());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_reads_back_any_rendered_setting() {
        let (mut rng, dir) = (fastrand::Rng::with_seed(3), tempfile::tempdir().unwrap());
        let mut word = |letters: &[u8]| -> Vec<u8> {
            (0..rng.usize(..6)).map(|_| *rng.choice(letters).unwrap()).collect()
        };
        let setting = |number: usize| {
            let key = [b"a.", &word(b"aB. \"\\]=#")[..], b".name"].concat();
            let value = (!number.is_multiple_of(7)).then(|| word(b"a \t\n\"\\#;=\xe9").into());
            GitSetting { key: key.into(), value, source: SettingSource::User }
        };
        let written: Vec<_> = (0..500).map(setting).collect();
        std::fs::write(dir.path().join("f"), render(&written)).unwrap();
        let arguments = ["config", "--file", "f", "--list", "--null", "--show-origin"];
        let read = parse(&output(dir.path(), &[], &arguments, b"").unwrap(), |_| false);
        let pairs =
            |all: Vec<GitSetting>| Vec::from_iter(all.into_iter().map(|it| (it.key, it.value)));
        assert_eq!(pairs(read), pairs(written));
    }
}
