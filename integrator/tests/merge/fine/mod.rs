//! The fine merge, on texts.

mod cases;
mod limits;
mod properties;

use iop_integrator::merge::fine::{self, Refusal};

fn merge(name: &str, versions: [&str; 3]) -> Result<String, Refusal> {
    let merged = fine::merge(name.as_bytes(), versions.map(str::as_bytes))?;
    Ok(String::from_utf8(merged).unwrap())
}
