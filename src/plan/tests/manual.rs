use super::*;

const PAGES: [&str; 4] = [
    include_str!("../../../docs/plans.md"),
    include_str!("../../../docs/agents.md"),
    include_str!("../../../docs/repositories.md"),
    include_str!("../../../packaging/skill/SKILL.md"),
];

fn examples(language: &str) -> Vec<&'static str> {
    let blocks = PAGES.iter().flat_map(|page| page.split("```").skip(1).step_by(2));
    blocks.filter_map(|block| block.strip_prefix(language)).collect()
}

#[test]
fn every_example_loads_and_every_task_key_is_described() {
    let plans: Vec<_> = examples("toml").into_iter().map(toml).collect();
    let checklists: Vec<_> = examples("markdown").into_iter().map(markdown).collect();
    assert!(!plans.is_empty() && !checklists.is_empty());
    for plan in plans.into_iter().chain(checklists) {
        assert_ne!(plan.unwrap(), toml("").unwrap());
    }
    for key in [keys::TASK_ONLY, keys::TASK_DEFAULTS].concat() {
        assert!(PAGES[0].contains(&format!("\n| `{key}` |")), "{key}");
    }
}
