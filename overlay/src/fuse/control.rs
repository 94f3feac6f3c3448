//! Asking a view's server through a socket in its layer. Unlike a file in the view, that never
//! keeps the mount busy.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::layer::{CheckpointId, Filesystem, Layer};
use crate::{Context, Error, Result};

/// How long a report waits for a server that is stopped or overloaded.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
enum ServerQuestion {
    Seal { label: String },
    Touched,
}

/// An error travels as its message and its hint.
type ServerAnswer<T> = Result<T, (String, Option<String>)>;

/// A socket's path may have only 107 bytes, so it is reached through a descriptor.
fn at_socket<T>(layer: &Layer, act: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(&layer.dir)?;
    act(&format!("/proc/self/fd/{}/control", dir.as_raw_fd()))
}

/// Answers on threads of its own, for the life of the process.
pub(super) fn listen(layer: &Layer, filesystem: Arc<Mutex<Filesystem>>) -> io::Result<()> {
    let listener = at_socket(layer, |path| {
        let _ = fs::remove_file(path);
        UnixListener::bind(path)
    })?;
    let accept = move || {
        for stream in listener.incoming().flatten() {
            let filesystem = filesystem.clone();
            let _ = std::thread::Builder::new().spawn(move || answer(stream, &filesystem));
        }
    };
    std::thread::Builder::new().spawn(accept).map(drop)
}

fn answer(mut stream: UnixStream, filesystem: &Mutex<Filesystem>) -> Result<()> {
    let answer = match receive(&mut stream)? {
        ServerQuestion::Seal { label } => {
            let sealed = filesystem.lock().seal(&label).map(|checkpoint| checkpoint.id);
            let sealed = sealed.inspect_err(|error| tracing::warn!("cannot seal: {error}"));
            postcard::to_vec(&sealed.map_err(|error| (error.to_string(), error.hint)))
        }
        ServerQuestion::Touched => {
            let touched = filesystem.lock().touched();
            postcard::to_vec(&ServerAnswer::Ok(touched))
        }
    };
    Ok(stream.write_all(&answer?)?)
}

fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> Result<T> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|_| Error::new("it ended before it had answered"))
}

/// `None` if no server listens.
fn ask<T: DeserializeOwned>(
    layer: &Layer,
    question: &ServerQuestion,
    patience: Option<Duration>,
) -> Result<Option<T>> {
    let Ok(mut stream) = at_socket(layer, |path| UnixStream::connect(path)) else {
        return Ok(None);
    };
    stream.set_read_timeout(patience)?;
    stream.write_all(&postcard::to_vec(question)?)?;
    stream.shutdown(Shutdown::Write)?;
    let answer: ServerAnswer<T> = receive(&mut stream).context(|| "the view's server")?;
    answer.map(Some).map_err(|(message, hint)| {
        hint.into_iter().fold(Error::new(message), |error, hint| error.hint(hint))
    })
}

pub fn ask_to_seal(layer: &Layer, label: &str) -> Result<Option<CheckpointId>> {
    ask(layer, &ServerQuestion::Seal { label: label.into() }, None)
}

pub fn ask_what_is_touched(layer: &Layer) -> Option<Vec<BString>> {
    ask(layer, &ServerQuestion::Touched, Some(PATIENCE)).ok()?
}
