//! Other programs' output as text that steers neither a terminal nor a CI runner.

use std::io::{self, Write};

use bstr::ByteSlice;

/// Runners obey these anywhere in a line: GitHub's and Azure's, Azure's, and TeamCity's.
const RUNNER_MARKS: [&str; 3] = ["##[", "##vso[", "##teamcity["];

/// Without escape sequences and control characters, which also start GitLab's sections.
pub fn plain(text: &str) -> String {
    let is_harmless = |it: &char| !it.is_control() || *it == '\t';
    // Line by line, since a sequence that was cut short would run on to the end.
    let clean = |line| console::strip_ansi_codes(line).chars().filter(is_harmless).collect();
    text.split('\n').map(clean).collect::<Vec<String>>().join("\n")
}

/// With a backslash in whatever a CI runner would take for a command.
pub fn inert(text: &str) -> String {
    let escape = |line: &str| match line.trim_start().starts_with("::") {
        true => line.replacen("::", "\\::", 1),
        false => line.into(),
    };
    let text = text.split_inclusive('\n').map(escape).collect();
    RUNNER_MARKS
        .iter()
        .fold(text, |text: String, mark| text.replace(mark, &mark.replace('[', "\\[")))
}

/// Takes JSON from `serde_json`, and spells it so that no CI runner finds a command in it. A mark
/// holds nothing that JSON escapes, so it arrives in one write.
pub struct InertJson<W>(pub W);

impl<W: Write> Write for InertJson<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.contains(&b'#') {
            return self.0.write_all(bytes).map(|()| bytes.len());
        }
        let escape = |json: Vec<u8>, mark: &&str| json.replace(mark, mark.replace('[', "\\u005b"));
        self.0.write_all(&RUNNER_MARKS.iter().fold(bytes.into(), escape)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_output_hides_a_later_line_or_gives_a_command() {
        let pieces = ["\x1b", "]0;", "[", "31m", "P", "\x07", "\\", "\r", "\u{9d}", " ", "\u{a0}"];
        let pieces = [&pieces[..], &[":", "::", "error", "#", "##", "vso", "\n", "é"]].concat();
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..20_000 {
            let noise: String =
                (0..rng.usize(..8)).map(|_| *rng.choice(&pieces).unwrap()).collect();
            let shown = inert(&plain(&format!("{noise}\nthe cause")));
            assert!(shown.ends_with("\nthe cause"), "{noise:?}");
            let mut json = InertJson(Vec::new());
            serde_json::to_writer(&mut json, &noise).unwrap();
            let json = String::from_utf8(json.0).unwrap();
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), noise);
            for line in shown.split('\n').chain([&*json]) {
                assert!(!line.trim_start().starts_with("::"), "{noise:?}");
                assert!(!line.contains("##[") && !line.contains("##vso["), "{noise:?}");
            }
            assert!(!shown.replace('\n', "").contains(char::is_control), "{noise:?}");
        }
    }
}
