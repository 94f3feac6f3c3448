//! What is generated from the command line's definition.

use crate::project::Project;

#[test]
fn the_cli_reference_is_current() {
    let page = include_str!("../../docs/cli.md");
    assert!(
        page == Project::bare().iop(&["manual", "--markdown"]).exits(0).stdout,
        "docs/cli.md is stale: run `cargo run -q -- manual --markdown > docs/cli.md`"
    );
}

#[test]
fn each_command_has_a_man_page() {
    let project = Project::bare();
    project.iop(&["manual", "man/man1"]).exits(0);
    assert!(project.read("man/man1/iop-agent.1").contains("Exit status"));
    assert!(project.read("man/man1/iop-agent-task-new.1").contains(r"\-\-defer"));
    project.iop(&["manual"]).exits(2);
    project.iop(&["manual", "man/man1/iop-agent.1"]).exits(3).says("cannot create");
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::bare();
    let complete = |words: &str| {
        project.sh(&format!(
            r#"bash -c 'source <(iop-agent completions bash); COMP_WORDS=(iop-agent {words})
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            read -r _ name _ < <(complete -p iop-agent | grep -o -- "-F .*")
            $name iop-agent "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}"'"#
        ))
    };
    assert_eq!(complete("doc"), "doctor\n");
    assert_eq!(complete("task new --def"), "--defer\n");
    project.iop(&["completions", "csh"]).exits(2).says("zsh");
}
