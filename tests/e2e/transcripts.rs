//! What the commands print, word for word. After a change that is meant: `INSTA_UPDATE=always`.

use crate::project::Project;

/// Each line, then its output and its exit status. Hashes, times and sizes are masked.
fn transcript(project: &Project, lines: &[&str]) -> String {
    let mask = r"sed -E -e s,$ROOT,ROOT,g -e 's/[0-9a-f]{8,}/HASH/g' -e 's/[0-9-]{10}T[0-9:]{8}Z/TIME/' \
        -e 's/[0-9]+\.[0-9]s/0.0s/' -e 's/[0-9.]+ (K|M|G)?i?B/SIZE/g' -e 's/\b2[0-9]{4}\b|\b3[01][0-9]{3}\b/PORT/g'";
    // Progress comes in any order, so only results, errors and hints are kept.
    let run = |line: &&str| {
        let script = format!(
            "{{ set +e; iop-agent {line} 2>$ROOT/err; s=$?; grep -E '^(error|hint)' $ROOT/err; echo \"[$s]\"; }}"
        );
        format!("$ iop-agent {line}\n{}\n", project.sh(&format!("{script} | {mask}")))
    };
    lines.iter().map(run).collect()
}

#[test]
fn a_plan_with_every_outcome() {
    let plan = "verify = 'test ! -e bad'\ntask = [
        {id = 'api', run = 'echo api > f'},
        {id = 'cache', run = 'echo cache > f'},
        {id = 'broken', run = 'touch bad'},
        {id = 'failing', run = 'echo no such table; false'},
        {id = 'docs', run = 'echo docs > g', review = 'manual'},
        {id = 'held', run = 'touch h'},
        {id = 'bench', run = 'true', after = 'cache'},\n]";
    let project = Project::new(&[("f", "old\n"), ("iop.toml", plan)]);
    insta::assert_snapshot!(transcript(
        &project,
        &[
            "run",
            "status",
            "next",
            "task diff docs",
            "integrate check docs",
            "task approve docs",
            "integrate list",
            "integrate",
            "task show cache",
            "task sync cache",
            "task discard failing broken --yes",
            "integrate undo held",
            "branch work",
        ]
    ));
}

#[test]
fn mistakes() {
    let project = Project::new(&[]);
    insta::assert_snapshot!(transcript(
        &project,
        &[
            "run",
            "task new a",
            "task new a",
            "task show b",
            "task approve a",
            "task stop a",
            "integrate retry a",
            "integrate undo a",
            "integrate check a",
            "task diff a --revision 2",
        ]
    ));
}
