//! `iop-agent completions`

use bstr::ByteSlice;
use iop_overlay::Result;

use crate::output;
use crate::session::{DONE, Exit};

/// Print a shell's completion script
///
/// For bash, put `source <(iop-agent completions bash)` in `~/.bashrc`.
#[derive(clap::Args)]
pub struct Completions {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut cli: clap::Command) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "iop-agent", &mut script);
        // clap_complete spells a program name's hyphen in two ways for bash, which then never match.
        output::bytes(&script.replace("iop__subcmd__agent", "iop__agent"));
        Ok(DONE)
    }
}
