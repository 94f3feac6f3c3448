//! Passes each request on to the engine, and the answer back. Streams are never buffered.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, server};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::UnixListener;

use super::engine::ContainerEngine;
use super::http::{ProxyBody, read, send};
use super::published::PublishedPort;
use super::requests;
use super::sources::BindSources;
use iop_base::{Error, Result};

pub(super) async fn accept(
    listener: UnixListener,
    engine: Arc<ContainerEngine>,
    sources: Arc<BindSources>,
) {
    let forwarder = Forwarder { engine, sources };
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // Out of descriptors, until some connection ends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let forwarder = forwarder.clone();
        let service = service_fn(move |request| forwarder.clone().answer(request));
        let mut http = server::conn::http1::Builder::new();
        http.preserve_header_case(true).title_case_headers(true);
        tokio::spawn(http.serve_connection(TokioIo::new(client), service).with_upgrades());
    }
}

#[derive(Clone)]
struct Forwarder {
    engine: Arc<ContainerEngine>,
    sources: Arc<BindSources>,
}

impl Forwarder {
    async fn answer(
        self,
        mut request: Request<Incoming>,
    ) -> Result<Response<ProxyBody>, Infallible> {
        tracing::debug!(method = %request.method(), path = request.uri().path(), "engine request");
        let client = hyper::upgrade::on(&mut request);
        let link = match self.engine.connect().await {
            Ok(link) => link,
            Err(error) => return Ok(failure(StatusCode::BAD_GATEWAY, &error)),
        };
        let (process, mut ports) = (link.peer_cred().ok().and_then(|it| it.pid()), Vec::new());
        let request = match self.vet(request, process, &mut ports).await {
            Ok(request) => request,
            Err(error) => return Ok(failure(StatusCode::FORBIDDEN, &error)),
        };
        let mut response = match send(link, request).await {
            Ok(response) => response,
            Err(error) => return Ok(failure(StatusCode::BAD_GATEWAY, &error)),
        };
        if !ports.is_empty() && response.status().is_success() {
            let noted = self.note_published(response, &ports).await;
            return Ok(noted.unwrap_or_else(|error| failure(StatusCode::BAD_GATEWAY, &error)));
        }
        // Attach, exec and BuildKit's sessions go on as raw streams, each way until its own end.
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let engine = hyper::upgrade::on(&mut response);
            tokio::spawn(async {
                let (client, engine) = (client.await.ok()?, engine.await.ok()?);
                let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
                let (mut from_engine, mut to_engine) = tokio::io::split(TokioIo::new(engine));
                // A container that stops reading its input may still have output.
                let input =
                    tokio::spawn(async move { pour(&mut from_client, &mut to_engine).await });
                pour(&mut from_engine, &mut to_client).await;
                input.await.ok()
            });
        }
        Ok(response.map(Either::Left))
    }

    async fn note_published(
        &self,
        created: Response<Incoming>,
        ports: &[u16],
    ) -> Result<Response<ProxyBody>> {
        let (mut head, body) = created.into_parts();
        let body = read(body).await?;
        if let Some(container) = serde_json::from_slice::<Value>(&body)?["Id"].as_str() {
            for &port in ports {
                let (container, engine) = (container.into(), self.engine.lasting_socket());
                PublishedPort { port, container, engine }.record(&self.sources.sandbox.scratch)?;
            }
        }
        head.headers.remove(TRANSFER_ENCODING);
        Ok(Response::from_parts(head, Either::Right(body.into())))
    }

    /// The request as the engine is to get it. `process` is the engine's. `ports` gets the fixed
    /// ones that it publishes.
    async fn vet(
        &self,
        request: Request<Incoming>,
        process: Option<i32>,
        ports: &mut Vec<u16>,
    ) -> Result<Request<ProxyBody>> {
        let (mut head, body) = request.into_parts();
        let is_prefix = |it: &&str| {
            let is_version = it
                .strip_prefix('v')
                .is_some_and(|it| it.starts_with(|it: char| it.is_ascii_digit()));
            is_version || *it == "libpod"
        };
        let route: Vec<_> =
            head.uri.path().split('/').filter(|it| !it.is_empty()).skip_while(is_prefix).collect();
        let has_volume =
            head.uri.query().is_some_and(|it| it.split('&').any(|it| it.starts_with("volume=")));
        let document = match (head.method == Method::POST, &route[..]) {
            (
                true,
                ["containers" | "pods" | "services" | "volumes", "create"]
                | ["services", _, "update"],
            ) => self.rewrite(read(body).await?, process, ports).await?,
            (true, ["play", "kube"] | ["kube", "play"]) => match read(body).await? {
                pods if pods.contains_str("hostPath") => {
                    return Err(untranslatable("a pod's hostPath"));
                }
                pods => pods,
            },
            (true, ["build"]) if has_volume => {
                return Err(untranslatable("`podman build --volume`"));
            }
            (true, ["local", ..]) => return Err(untranslatable("a path on the engine's machine")),
            (true, ["containers", name, "exec" | "start" | "restart" | "copy"])
            | (_, ["containers", name, "archive"]) => {
                self.check_container(name).await?;
                return Ok(Request::from_parts(head, Either::Left(body)));
            }
            _ => return Ok(Request::from_parts(head, Either::Left(body))),
        };
        head.headers.remove(TRANSFER_ENCODING);
        head.headers.insert(CONTENT_LENGTH, document.len().into());
        Ok(Request::from_parts(head, Either::Right(document.into())))
    }

    async fn rewrite(
        &self,
        document: Bytes,
        process: Option<i32>,
        ports: &mut Vec<u16>,
    ) -> Result<Bytes> {
        if document.is_empty() {
            return Ok(document);
        }
        let mut document = serde_json::from_slice(&document)?;
        let mentions = requests::rewrite(&mut document, &self.sources)?;
        for source in &mentions.sources {
            self.sources.check_reach(source, process, self.engine.is_foreign)?;
        }
        for name in &mentions.containers {
            self.check_container(name).await?;
        }
        for name in &mentions.volumes {
            self.check_volume(name).await?;
        }
        ports.extend(mentions.published.iter().filter(|&&it| !self.sources.sandbox.has_port(it)));
        tracing::debug!(sources = ?mentions.sources, "translated");
        Ok(serde_json::to_vec(&document)?.into())
    }

    /// A container that the user started runs on the user's files, whoever gives it a command.
    async fn check_container(&self, name: &str) -> Result<()> {
        let container = self.inspect("containers", name, "/json").await?;
        for mount in container["Mounts"].as_array().into_iter().flatten() {
            match (mount["Name"].as_str().filter(|it| !it.is_empty()), mount["Source"].as_str()) {
                (Some(volume), _) => self.check_volume(volume).await?,
                (None, Some(source)) => {
                    self.sources.check_mounted(&format!("container {name}"), source.as_ref())?
                }
                (None, None) => {}
            }
        }
        Ok(())
    }

    async fn check_volume(&self, name: &str) -> Result<()> {
        let volume = self.inspect("volumes", name, "").await?;
        let device = volume["Options"]["device"].as_str().unwrap_or_default();
        self.sources.check_mounted(&format!("volume {name}"), device.as_ref())
    }

    /// Null for what does not exist, which is the engine's to report.
    async fn inspect(&self, kind: &str, name: &str, suffix: &str) -> Result<Value> {
        let request = Request::get(format!("/{kind}/{}{suffix}", name.trim_start_matches('/')));
        let request = request.header(HOST, "engine").body(Either::Right(Full::default()))?;
        let response = send(self.engine.connect().await?, request).await?;
        match response.status().is_success() {
            true => Ok(serde_json::from_slice(&read(response.into_body()).await?)?),
            false => Ok(Value::Null),
        }
    }
}

async fn pour(
    from: &mut (impl tokio::io::AsyncRead + Unpin),
    to: &mut (impl tokio::io::AsyncWrite + Unpin),
) {
    let _ = tokio::io::copy(from, to).await;
    let _ = tokio::io::AsyncWriteExt::shutdown(to).await;
}

fn untranslatable(what: &str) -> Error {
    Error::new(format!("{what} could lead to the real workspace"))
        .hint("copy the files in, or mount them with `run --volume`")
}

/// In the form that both engines' clients print.
fn failure(status: StatusCode, error: &Error) -> Response<ProxyBody> {
    let hint = error.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
    let message = format!("iop-agent: {error}{hint}");
    tracing::debug!(message, "engine request failed");
    let body = json!({"message": message, "cause": error.message, "response": status.as_u16()});
    let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    response.body(Either::Right(body.to_string().into())).expect("its parts are valid")
}
