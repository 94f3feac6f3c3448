//! Logging. `IOP_LOG` says how much, as a level or as `target=level` pairs.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use crate::{Error, Result};

pub const VARIABLE: &str = "IOP_LOG";

/// Sends this process's log to standard error. `default` holds where `IOP_LOG` is not set.
pub fn start(default: LevelFilter) -> Result<()> {
    start_with(default, BoxMakeWriter::new(std::io::stderr))
}

/// Sends this process's log to a file, if `IOP_LOG` is set.
pub fn start_in(file: std::fs::File) -> Result<()> {
    start_with(LevelFilter::OFF, BoxMakeWriter::new(file))
}

fn start_with(default: LevelFilter, writer: BoxMakeWriter) -> Result<()> {
    let filter = match std::env::var(VARIABLE).ok().filter(|it| !it.is_empty()) {
        None if default == LevelFilter::OFF => return Ok(()),
        None => Targets::new().with_default(default),
        Some(text) => text.parse().map_err(|error| {
            Error::usage(format!("{VARIABLE}={text}: {error}")).hint("use a level, such as debug")
        })?,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(writer);
    Ok(tracing_subscriber::registry().with(lines).with(filter).try_init()?)
}
