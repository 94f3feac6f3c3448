//! `iop-agent manual`

use std::path::PathBuf;

use clap_markdown::MarkdownOptions;
use iop_overlay::{Context, Result};

use crate::output;
use crate::session::{DONE, Exit, Global};

/// Write a man page for each command, or print them all as Markdown
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Manual {
    /// Where the man pages go, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    pages: Option<PathBuf>,
    /// Print one Markdown page instead
    #[arg(long)]
    markdown: bool,
}

impl Manual {
    pub fn run(self, global: &Global, cli: clap::Command) -> Result<Exit> {
        if let Some(pages) = self.pages {
            let dir = global.dir()?.join(pages);
            std::fs::create_dir_all(&dir).at("create", &dir)?;
            clap_mangen::generate_to(cli, &dir).at("write in", &dir)?;
        } else {
            let options = MarkdownOptions::new().title("Commands".into()).show_footer(false);
            let options = options.show_table_of_contents(false);
            let page = clap_markdown::help_markdown_command_custom(&cli, &options);
            output::line("<!-- Made by `cargo run -q -- manual --markdown > docs/cli.md`. -->\n");
            output::line(page.trim_end());
        }
        Ok(DONE)
    }
}
