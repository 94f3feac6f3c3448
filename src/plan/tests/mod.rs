mod checklists;
mod generated;
mod manual;
mod regenerate;
mod scopes;
mod starters;
mod toml_plans;

use std::time::Duration;

use iop_overlay::scope::Access;

use super::*;

/// Loads a workspace of these files. `user.toml` is the user's file, a file named `plan.*` is the
/// plan, and the ledger knows the task `earlier`.
fn load_files(files: &[(&str, impl AsRef<[u8]>)]) -> Result<Plan> {
    let dir = workspace(files);
    let plan = files.iter().find(|(name, _)| name.starts_with("plan."));
    let plan = plan.map(|(name, _)| dir.path().join(name));
    let user = dir.path().join("user.toml");
    PlanFiles::read(Some(&user), dir.path(), plan.as_deref(), &read_bounded)?
        .plan(&|id| id == "earlier")
}

fn workspace(files: &[(&str, impl AsRef<[u8]>)]) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    dir
}

fn toml(text: &str) -> Result<Plan> {
    load_files(&[("iop.toml", text)])
}

fn markdown(text: &str) -> Result<Plan> {
    load_files(&[("plan.md", text)])
}

/// Asserts a usage error with a hint, whose text starts at `place` and holds `words`.
#[track_caller]
fn assert_refused(result: Result<Plan>, place: &str, words: &str) {
    let error = result.expect_err(words);
    let text = format!("{} | {}", error.message, error.hint.as_ref().unwrap());
    assert!(
        error.is_usage() && text.starts_with(place) && text.contains(words),
        "{text} lacks {words}"
    );
    assert!(!text.contains(char::is_control), "{text:?}");
}
