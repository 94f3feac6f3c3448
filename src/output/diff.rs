//! Patches and their statistics, in colour on a terminal.

use std::io::IsTerminal;

use bstr::ByteSlice;
use console::style;
use iop_integrator::patch::{Patch, Totals};
use iop_overlay::{Contents, Operation, Result, Scope};

use super::{line, rows};

/// Into a pipe, a patch that `git apply` takes. On a terminal, one to read.
pub fn patch(scope: &Scope, operations: &[Operation], contents: &dyn Contents) -> Result<()> {
    let terminal = std::io::stdout().is_terminal();
    for operation in operations.chunks(1) {
        let mut patch = Patch::new(scope, operation, contents);
        patch.binary = !terminal;
        let mut bytes = patch.bytes()?;
        if terminal || console::colors_enabled() {
            bytes = coloured(&bytes).into();
        }
        if !super::bytes(&bytes) {
            break;
        }
    }
    Ok(())
}

/// Control characters are shown, not dropped: a reviewer must see all that would land.
fn coloured(patch: &[u8]) -> String {
    let mut in_hunk = false;
    let paint = |text: &[u8]| {
        let visible = |it: char| {
            if it.is_control() && it != '\t' { it.escape_debug().to_string() } else { it.into() }
        };
        in_hunk = (in_hunk || text.starts_with(b"@@")) && !text.starts_with(b"diff ");
        let styled = style(text.chars().map(visible).collect::<String>());
        let styled = match text.first() {
            _ if !in_hunk => styled.bold(),
            Some(b'@') => styled.cyan(),
            Some(b'+') => styled.green(),
            Some(b'-') => styled.red(),
            _ => styled,
        };
        format!("{styled}\n")
    };
    patch.lines().map(paint).collect()
}

pub fn stat(operations: &[Operation], contents: &dyn Contents) -> Result<()> {
    let width =
        operations.iter().map(|it| it.at.to_string().chars().count()).max().unwrap_or(0).min(70);
    let mut all = Totals::default();
    for operation in operations.chunks(1) {
        let Totals { added, removed, .. } = Totals::of(operation, contents)?;
        all = Totals {
            files: all.files + 1,
            added: all.added + added,
            removed: all.removed + removed,
        };
        let (added, removed) =
            (style(format!("+{added}")).green(), style(format!("-{removed}")).red());
        line(format!("  {:7} {:width$}  {added} {removed}", operation[0].verb(), operation[0].at));
    }
    line(rows::totals(all));
    Ok(())
}
