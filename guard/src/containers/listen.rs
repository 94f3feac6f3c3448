//! Opens the proxy's sockets, and points every client at them.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::endpoints::{self, socket_of};
use super::engine::ContainerEngine;
use super::forward;
use super::sources::BindSources;
use crate::places::{self, by_descriptor, resolved};
use crate::sandbox::Sandbox;
use crate::substitutes::Substitutes;
use iop_base::{Context, Result};

/// It has no socket and no thread on a machine without an engine.
#[derive(Default)]
pub(crate) struct EngineProxy {
    engines: Vec<Arc<ContainerEngine>>,
    listeners: Vec<UnixListener>,
}

impl EngineProxy {
    /// Makes the sockets in `directory`. Call it outside the guard.
    pub fn listen(
        directory: &Path,
        command: &mut Command,
        substitutes: &mut Substitutes,
    ) -> Result<Self> {
        let mut proxy = Self::default();
        let is_socket = |path: &Path| path.metadata().is_ok_and(|it| it.file_type().is_socket());
        for socket in endpoints::usual_sockets().iter().filter(|it| is_socket(it)) {
            proxy.stand_before(socket, directory)?;
        }
        // An engine may start after the command has.
        let may_come = proxy.engines.is_empty() && places::program("docker").is_some();
        if let Some(socket) = socket_of(&endpoints::docker()).filter(|it| may_come || is_socket(it))
            && let Some(engine) = proxy.stand_before(&socket, directory)?
        {
            command.env("DOCKER_HOST", address(&engine.proxy)).env_remove("DOCKER_CONTEXT");
        }
        let podman =
            match (endpoints::text("CONTAINER_HOST"), endpoints::text("CONTAINER_CONNECTION")) {
                (Some(host), _) => socket_of(&host).map(|socket| (socket, None)),
                (None, Some(_)) => None,
                (None, None) => places::program("podman").map(|podman| {
                    (directory.join(format!("podman-{}.sock", std::process::id())), Some(podman))
                }),
            };
        if let Some((socket, program)) = podman
            && let Some(engine) = proxy.stand_before(&socket, directory)?
        {
            program.map(|it| engine.start_on_demand(&it, &socket)).transpose()?;
            command.env("CONTAINER_HOST", address(&engine.proxy));
        }
        let covered = proxy.engines.iter().filter(|it| is_socket(&it.socket));
        substitutes.binds.extend(covered.map(|it| (it.proxy.clone(), it.socket.clone())));
        Ok(proxy)
    }

    fn stand_before(
        &mut self,
        socket: &Path,
        directory: &Path,
    ) -> Result<Option<Arc<ContainerEngine>>> {
        let socket = resolved(socket);
        if let Some(known) = self.engines.iter().find(|it| it.socket == socket) {
            return Ok(Some(known.clone()));
        }
        let name = format!("engine-{}-{}.sock", std::process::id(), self.engines.len());
        let path = directory.join(&name);
        let Some(engine) = ContainerEngine::new(socket, path.clone()).map(Arc::new) else {
            return Ok(None);
        };
        let _ = fs::remove_file(&path);
        let opened = File::open(directory).at("open", directory)?;
        let listener =
            UnixListener::bind(by_descriptor(&opened).join(name)).at("listen on", &path)?;
        // Its directory keeps other users out. A container that is given it may run as anybody.
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        self.listeners.push(listener);
        self.engines.push(engine.clone());
        Ok(Some(engine))
    }

    /// Answers on a thread until the process ends. Call it inside the guard, so that a path means
    /// to the proxy what it means to the task.
    pub fn serve(&mut self, sandbox: &Sandbox, substitutes: &Substitutes) -> Result<()> {
        if self.engines.is_empty() {
            return Ok(());
        }
        let sockets =
            self.engines.iter().map(|it| (it.socket.clone(), resolved(&it.proxy))).collect();
        let sources = Arc::new(BindSources {
            sandbox: sandbox.clone(),
            substitutes: substitutes.clone(),
            sockets,
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for (listener, engine) in self.listeners.drain(..).zip(&self.engines) {
            let _inside = runtime.enter();
            runtime.spawn(forward::accept(listener.try_into()?, engine.clone(), sources.clone()));
        }
        std::thread::Builder::new()
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(())
    }
}

impl Drop for EngineProxy {
    fn drop(&mut self) {
        for engine in &self.engines {
            engine.stop();
            let _ = fs::remove_file(&engine.proxy);
        }
    }
}

fn address(socket: &Path) -> PathBuf {
    let mut address = std::ffi::OsString::from("unix://");
    address.push(socket);
    address.into()
}
