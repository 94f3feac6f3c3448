//! Rewrites the paths in a request that creates a container, a pod, a service or a volume.
//!
//! Docker's and Podman's own API nest the same few keys in many ways, and both read keys in any
//! case. So this walks the whole document.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::sources::{BindSources, HostBind};
use iop_base::{Error, Result};

/// What a request refers to, besides the paths that were rewritten in it.
#[derive(Default)]
pub(super) struct Mentions {
    /// As the engine will get them.
    pub sources: Vec<PathBuf>,
    pub volumes: Vec<String>,
    /// Those whose mounts it takes over.
    pub containers: Vec<String>,
    pub published: Vec<u16>,
}

pub(super) fn rewrite(document: &mut Value, sources: &BindSources) -> Result<Mentions> {
    // Testcontainers' reaper must reach the engine after the command, and so the proxy, has ended.
    let is_reaper = document["Image"].as_str().is_some_and(|it| it.contains("testcontainers/ryuk"));
    let mut rewriter = Rewriter { sources, is_reaper, mentions: Mentions::default() };
    rewriter.walk("", document)?;
    Ok(rewriter.mentions)
}

struct Rewriter<'a> {
    sources: &'a BindSources,
    is_reaper: bool,
    mentions: Mentions,
}

impl Rewriter<'_> {
    fn walk(&mut self, key: &str, value: &mut Value) -> Result<()> {
        match (key, value) {
            // These have keys of the user's choosing.
            ("labels" | "label" | "annotations" | "env" | "sysctls", _) => {}
            ("binds" | "mounts" | "overlay_volumes", Value::Array(list)) => {
                for entry in std::mem::take(list) {
                    match entry {
                        Value::String(text) => list.extend(self.bind(&text)?),
                        Value::Object(mount) => list.extend(self.mount(mount)?),
                        other => list.push(other),
                    }
                }
            }
            ("volumesfrom" | "volumes_from", Value::Array(list)) => {
                let names = list.iter().filter_map(|it| it.as_str()?.split(':').next());
                self.mentions.containers.extend(names.map(Into::into));
            }
            ("volumes", Value::Array(list)) => {
                let names = list.iter().filter_map(|it| it["Name"].as_str());
                self.mentions.volumes.extend(names.map(Into::into));
            }
            ("device" | "rootfs", Value::String(path)) if path.starts_with('/') => {
                *path = self.writable(path)?;
            }
            // The options of a volume that is an overlay, such as `lowerdir=/a:/b,upperdir=/c`.
            ("o", Value::String(options)) => {
                let mut rewritten = String::new();
                for piece in options.split_inclusive([',', ':', '=']) {
                    let (word, end) = piece.split_at(piece.trim_end_matches([',', ':', '=']).len());
                    rewritten +=
                        &if word.starts_with('/') { self.writable(word)? } else { word.into() };
                    rewritten += end;
                }
                *options = rewritten;
            }
            ("hostport" | "host_port", port) => {
                let port = port.to_string().trim_matches('"').parse().ok();
                self.mentions.published.extend(port.filter(|&it: &u16| it != 0));
            }
            (_, Value::Array(list)) => list.iter_mut().try_for_each(|it| self.walk("", it))?,
            (_, Value::Object(fields)) => self.walk_fields(fields)?,
            _ => {}
        }
        Ok(())
    }

    fn walk_fields(&mut self, fields: &mut Map<String, Value>) -> Result<()> {
        fields.iter_mut().try_for_each(|(key, value)| self.walk(&key.to_lowercase(), value))
    }

    fn binds(&mut self, source: &str) -> Result<Vec<HostBind>> {
        let mut binds = self.sources.binds(source.as_ref())?;
        let socket = self.sources.sockets.iter().find(|(_, proxy)| *proxy == binds[0].source);
        if let Some((real, _)) = socket.filter(|_| self.is_reaper) {
            binds[0].source = real.clone();
        }
        self.mentions.sources.push(binds[0].source.clone());
        Ok(binds)
    }

    /// For a place in a request that takes one path, and cannot make it read-only.
    fn writable(&mut self, source: &str) -> Result<String> {
        match &self.binds(source)?[..] {
            [HostBind { source, read_only: false, .. }] => Ok(text(source)?.into()),
            _ => {
                Err(Error::new(format!("{source} is or holds a path that the task may only read"))
                    .hint("give it to the container as a plain bind mount"))
            }
        }
    }

    /// `SOURCE:TARGET[:OPTIONS]`
    fn bind(&mut self, entry: &str) -> Result<Vec<Value>> {
        let mut parts = entry.splitn(3, ':');
        let (Some(source), Some(target), options) = (parts.next(), parts.next(), parts.next())
        else {
            return Ok(vec![entry.into()]);
        };
        if !source.starts_with('/') {
            self.mentions.volumes.push(source.into());
            return Ok(vec![entry.into()]);
        }
        let entries = self.binds(source)?.into_iter().map(|bind| {
            let mut options: Vec<_> = options.iter().flat_map(|it| it.split(',')).collect();
            if bind.read_only {
                options.retain(|it| !["ro", "rw"].contains(it));
                options.push("ro");
            }
            let source = text(&bind.source)?;
            if source.contains(':') {
                return Err(Error::new(format!("`-v` cannot name {source}, which has a `:`"))
                    .hint("use `--mount`"));
            }
            let entry = format!("{source}:{}:{}", below(target, &bind.below)?, options.join(","));
            Ok(entry.trim_end_matches(':').into())
        });
        entries.collect()
    }

    fn mount(&mut self, mut mount: Map<String, Value>) -> Result<Vec<Value>> {
        self.walk_fields(&mut mount)?;
        let field = |name: &str| {
            let (key, value) = mount.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some((key.clone(), value.as_str()?.to_owned()))
        };
        let (Some((source_key, source)), Some((target_key, target))) =
            (field("source"), field("target").or_else(|| field("destination")))
        else {
            return Ok(vec![mount.into()]);
        };
        if !source.starts_with('/') {
            let is_volume = field("type").is_some_and(|(_, it)| it == "volume");
            self.mentions.volumes.extend(is_volume.then_some(source));
            return Ok(vec![mount.into()]);
        }
        let mounts = self.binds(&source)?.into_iter().map(|bind| {
            let mut mount = mount.clone();
            mount[&source_key] = text(&bind.source)?.into();
            mount[&target_key] = below(&target, &bind.below)?.into();
            if bind.read_only && target_key.eq_ignore_ascii_case("target") {
                mount.retain(|key, _| !key.eq_ignore_ascii_case("readonly"));
                mount.insert("ReadOnly".into(), true.into());
            } else if bind.read_only {
                // Podman's mounts are those of the OCI.
                let options = mount.get("options").and_then(Value::as_array).into_iter().flatten();
                let others = options.filter(|it| *it != "rw" && *it != "ro").cloned();
                mount.insert("options".into(), others.chain(["ro".into()]).collect());
            }
            Ok(mount.into())
        });
        mounts.collect()
    }
}

fn below(target: &str, rest: &Path) -> Result<String> {
    Ok(match text(rest)? {
        "" => target.into(),
        rest => format!("{}/{rest}", target.trim_end_matches('/')),
    })
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        Error::new(format!("the engine's API cannot name {}, which is not UTF-8", path.display()))
            .hint("set IOP_STATE_DIR to a path that is")
    })
}
