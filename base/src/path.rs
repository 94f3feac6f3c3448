//! Paths as bytes, and their exact spelling as text.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use serde::{Deserialize, Serialize};

/// The id of the repository at the workspace's root, unless the project gives it another.
pub const ROOT_REPOSITORY: &str = ".";

/// A file's place: a repository's id, and a `/`-separated path below that repository's root.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RepoPath {
    pub repository: String,
    #[serde(with = "text")]
    pub path: BString,
}

impl RepoPath {
    pub fn new(repository: &str, path: impl AsRef<[u8]>) -> Self {
        Self { repository: repository.into(), path: path.as_ref().into() }
    }

    /// Whether the path stays inside its repository and out of every `.git`.
    pub fn is_safe(&self) -> bool {
        let safe = |name: &[u8]| {
            !matches!(name, b"" | b"." | b"..")
                && name.len() <= 255
                && !name.contains(&0)
                && !name.eq_ignore_ascii_case(b".git")
        };
        self.path.split_str("/").all(safe)
    }

    /// As [`fmt::Display`], but for JSON, which can carry control characters.
    pub fn exact(&self) -> String {
        self.qualify(exact(&self.path))
    }

    fn qualify(&self, path: String) -> String {
        match self.repository.as_str() {
            ROOT_REPOSITORY => path,
            repository => format!("{repository}:{path}"),
        }
    }
}

/// `path` in the root repository, else `repository:path`. Safe to print on a terminal.
impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.qualify(printable(&self.path)))
    }
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn as_bytes(path: &Path) -> &BStr {
    path.as_os_str().as_bytes().as_bstr()
}

/// `dir/name`, where the empty path is the root.
pub fn join(dir: &[u8], name: &[u8]) -> BString {
    if dir.is_empty() || name.is_empty() { [dir, name].concat() } else { [dir, name].join(&b'/') }
        .into()
}

/// A byte path below a real directory, with no trailing slash when it is empty.
pub fn under(dir: &Path, path: &[u8]) -> PathBuf {
    if path.is_empty() { dir.to_owned() } else { dir.join(as_path(path)) }
}

/// The directory and the name of a path.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

/// The names along a path; none for the root.
pub fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

/// The directories above a path, nearest first, ending in the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |it| (!it.is_empty()).then(|| split(it).0)).skip(1)
}

/// What follows `dir` in `path`, if `path` is `dir` or lies below it.
pub fn below<'a>(dir: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(dir)? {
        rest if dir.is_empty() || rest.is_empty() => Some(rest),
        rest => rest.strip_prefix(b"/"),
    }
}

/// The path itself if it is UTF-8 and starts with no `"`; else quoted as git does.
pub fn exact(path: &[u8]) -> String {
    match std::str::from_utf8(path) {
        Ok(text) if !text.starts_with('"') => text.into(),
        _ => quoted(path),
    }
}

/// As [`exact`], and quoted also when it holds a control character.
pub fn printable(path: &[u8]) -> String {
    if path.chars().any(char::is_control) { quoted(path) } else { exact(path) }
}

/// In double quotes, with octal escapes: git's spelling of an unusual name.
pub fn quoted(path: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in path {
        let _ = match byte {
            b'"' | b'\\' => write!(text, "\\{}", byte as char),
            b'\n' => write!(text, "\\n"),
            b'\t' => write!(text, "\\t"),
            b' '..=b'~' => write!(text, "{}", byte as char),
            _ => write!(text, "\\{byte:03o}"),
        };
    }
    text + "\""
}

/// Serde for byte paths, by way of [`exact`].
pub mod text {
    use bstr::BString;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(path: &BString, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&super::exact(path))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BString, D::Error> {
        let text = String::deserialize(deserializer)?;
        let (path, _) = gix_quote::ansi_c::undo(text.as_str().into()).map_err(D::Error::custom)?;
        Ok(path.into_owned())
    }
}

/// Serde for a `PathBuf` of any bytes, by way of [`exact`].
pub mod os_text {
    use std::path::{Path, PathBuf};

    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&super::exact(super::as_bytes(path)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        super::text::deserialize(deserializer).map(|bytes| super::as_path(&bytes).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_json_and_print_without_control_characters() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let pick = |rng: &mut fastrand::Rng| match rng.bool() {
                true => rng.u8(1..),
                false => *rng.choice(b"\"\\\n a7/").unwrap(),
            };
            let bytes: Vec<u8> = (0..rng.usize(1..8)).map(|_| pick(&mut rng)).collect();
            let path = RepoPath::new(ROOT_REPOSITORY, bytes);
            let json = serde_json::to_string(&path).unwrap();
            assert_eq!(serde_json::from_str::<RepoPath>(&json).unwrap(), path);
            assert!(!path.to_string().chars().any(char::is_control));
        }
    }

    #[test]
    fn paths_that_leave_or_enter_git_are_unsafe() {
        for path in ["", "/a", "a//b", "../a", "a/./b", "a/.git/config", ".GIT", "a/", "a\0"] {
            assert!(!RepoPath::new(".", path).is_safe(), "{path:?}");
        }
        assert!(RepoPath::new(".", ".github/-a b\n").is_safe());
    }
}
