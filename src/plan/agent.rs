//! Who does a role: a shell command, or an agent's table.

use iop_agents::{Agent, AgentProgram};
use iop_integrator::spec::Performer;
use iop_overlay::Result;

use super::table::TomlEntry;

pub fn performer(entry: &TomlEntry) -> Result<Performer> {
    let Ok(table) = entry.table() else { return entry.command().map(Performer::Script) };
    let misplaced = "it is a task's key: move it out of the agent's table";
    table.allow(
        &["use", "acp", "model", "args"],
        &["max_cost", "timeout", "attempts"],
        misplaced,
    )?;
    let program = match (table.get("use"), table.get("acp")) {
        (Some(name), None) => {
            AgentProgram::named(&name.text()?).map_err(|it| name.place.locate(it))?
        }
        (None, Some(command)) => AgentProgram::Acp(command.command()?),
        _ => {
            let key = &entry.key;
            let hint =
                format!("write {key} = {{ use = \"claude\" }}, or {key} = {{ acp = \"COMMAND\" }}");
            return Err(entry.error("needs exactly one of `use` and `acp`", hint));
        }
    };
    let model = table.get("model").map(TomlEntry::text).transpose()?;
    let args = table.get("args").map_or(Ok(Vec::new()), TomlEntry::words)?;
    let args = args.into_iter().map(|word| word.text).collect();
    Agent::new(program, model, args)
        .map(Performer::Agent)
        .map_err(|error| entry.place.locate(error))
}
