//! Where clients look for an engine.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::Value;

use crate::places;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

/// The setting that sends Docker or Podman to an engine which no proxy can stand before, if any.
pub fn remote_engine() -> Option<String> {
    let docker =
        Some(docker()).filter(|it| socket_of(it).is_none()).map(|it| format!("Docker is at {it}"));
    let podman = text("CONTAINER_HOST").filter(|it| socket_of(it).is_none());
    docker
        .or(podman.or_else(|| text("CONTAINER_CONNECTION")).map(|it| format!("Podman is at {it}")))
}

/// The address that Docker's client uses.
pub(super) fn docker() -> String {
    let of_context = || {
        let current = || {
            Some(json(docker_home().join("config.json"))?["currentContext"].as_str()?.to_owned())
        };
        let name = text("DOCKER_CONTEXT").or_else(current)?;
        contexts().find(|(it, _)| *it == name).map(|(_, address)| address)
    };
    text("DOCKER_HOST").or_else(of_context).unwrap_or_else(|| format!("unix://{DEFAULT_SOCKET}"))
}

pub(super) fn socket_of(address: &str) -> Option<PathBuf> {
    let path = address.strip_prefix("unix://").or_else(|| address.strip_prefix("unix:"))?;
    std::path::absolute(if path.is_empty() { DEFAULT_SOCKET } else { path }).ok()
}

/// Every socket that some client may try. Libraries go through such a list by themselves.
pub(super) fn usual_sockets() -> Vec<PathBuf> {
    let (runtime, home) = (places::runtime_directory(), places::home());
    let fixed = [
        DEFAULT_SOCKET.into(),
        "/run/podman/podman.sock".into(),
        runtime.join("docker.sock"),
        runtime.join("podman/podman.sock"),
        home.join(".docker/run/docker.sock"),
        home.join(".docker/desktop/docker.sock"),
    ];
    contexts().filter_map(|(_, address)| socket_of(&address)).chain(fixed).collect()
}

pub(super) fn text(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|it| !it.is_empty())
}

/// The name and the address of each of Docker's contexts.
fn contexts() -> impl Iterator<Item = (String, String)> {
    let entries = fs::read_dir(docker_home().join("contexts/meta")).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let context = json(entry.path().join("meta.json"))?;
        let address = context["Endpoints"]["docker"]["Host"].as_str()?;
        Some((context["Name"].as_str()?.into(), address.into()))
    })
}

fn docker_home() -> PathBuf {
    places::or_in_home("DOCKER_CONFIG", ".docker")
}

fn json(path: PathBuf) -> Option<Value> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
