//! Files that would take long are refused by counts, never by a clock.

use iop_integrator::merge::fine::Refusal;

use super::merge;

#[track_caller]
fn is_too_large(name: &str, version: impl Fn(usize) -> String) {
    let [base, ours, theirs] = [0, 1, 2].map(version);
    assert_eq!(merge(name, [&base, &ours, &theirs]), Err(Refusal::TooLarge), "{name}");
}

#[test]
fn one_huge_line() {
    is_too_large("a.json", |side| format!("[{}{side}]", "1,".repeat(5 << 20)));
    is_too_large("a.js", |side| format!("x = [{}{side}]", "1,".repeat(200_000)));
}

#[test]
fn deep_nesting() {
    let nested = |side| format!("{}{side}{}", "[".repeat(10_000), "]".repeat(10_000));
    is_too_large("a.json", nested);
    for name in ["a.py", "a.ts", "a.toml"] {
        is_too_large(name, |side| format!("x = {}\n", nested(side)));
    }
    is_too_large("a.rs", |side| format!("const X: u8 = {}{side};", "1 + ".repeat(10_000)));
}

#[test]
fn thousands_of_statements_that_all_changed() {
    let line = |side, line| format!("call(a, b, c{line}, d{side})\n");
    is_too_large("a.py", |side| (0..3000).map(|it| line(side, it)).collect());
}
