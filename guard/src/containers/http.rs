//! One exchange with an engine.

use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, client};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use iop_base::{Error, Result};

pub(super) type ProxyBody = Either<Incoming, Full<Bytes>>;

/// The most that is read of a document that has to be looked at.
const DOCUMENT_BYTES: usize = 32 << 20;

pub(super) async fn send(
    link: UnixStream,
    request: Request<ProxyBody>,
) -> Result<Response<Incoming>> {
    let mut http = client::conn::http1::Builder::new();
    let (mut sender, connection) = http
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(link))
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

pub(super) async fn read(body: Incoming) -> Result<Bytes> {
    Ok(Limited::new(body, DOCUMENT_BYTES).collect().await.map_err(Error::new)?.to_bytes())
}
