//! The HTTP exchange that opens a WebSocket.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use salt_proto::frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tungstenite::client::IntoClientRequest;
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::{client, derive_accept_key, server};
use tungstenite::http::header::SEC_WEBSOCKET_ACCEPT;
use tungstenite::http::{HeaderMap, HeaderValue, StatusCode};

use crate::net::Stream;
use crate::{Endpoint, Error};

/// Stock Salt's is 300 bytes. Proxies add a few lines.
const MAX_HEAD: usize = 8 << 10;
/// Offers and accepts [notices](salt_proto::frame::notice). Stock Salt ignores it.
const PROOFS_HEADER: &str = "salt-proofs";
const PROOFS_VERSION: &str = "1";
const NOT_WEBSOCKET: Error = Error::Frame(frame::Error::WrongProtocol("WebSocket"));
const REFUSAL: &[u8] = b"HTTP/1.1 426 Upgrade Required\r\nUpgrade: websocket\r\n\
    Connection: upgrade, close\r\nContent-Length: 0\r\n\r\n";

/// Reads a client's request. Gives the answer to send, and whether it agrees on proofs. Like Salt,
/// it takes any path.
pub(crate) async fn accept(
    stream: &mut Stream,
    input: &mut BytesMut,
    is_publisher: bool,
) -> Result<(Bytes, bool), Error> {
    let request: server::Request = read_head(stream, input).await?;
    let Ok(mut response) = server::create_response(&request) else {
        stream.write_all(REFUSAL).await?;
        stream.shutdown().await?;
        return Err(NOT_WEBSOCKET);
    };
    let agrees = is_publisher && names_proofs(request.headers());
    if agrees {
        name_proofs(response.headers_mut());
    }
    let mut answer = Vec::new();
    server::write_response(&mut answer, &response).map_err(|_| NOT_WEBSOCKET)?;
    Ok((answer.into(), agrees))
}

/// Says whether the server has agreed on proofs, which only a subscriber offers.
pub(crate) async fn connect(
    stream: &mut Stream,
    input: &mut BytesMut,
    endpoint: &Endpoint,
    is_subscriber: bool,
) -> Result<bool, Error> {
    let path = if is_subscriber { "/ws" } else { "/" };
    let request = format!("ws://{endpoint}{path}").into_client_request().and_then(|mut request| {
        if is_subscriber {
            name_proofs(request.headers_mut());
        }
        client::generate_request(request)
    });
    let (request, key) = request
        .map_err(|error| Error::Handshake(format!("the host does not fit in a URL: {error}")))?;
    stream.write_all(&request).await?;
    stream.flush().await?;
    let response: client::Response = read_head(stream, input).await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(Error::Handshake(format!("the server answered HTTP {}", response.status())));
    }
    match response.headers().get(SEC_WEBSOCKET_ACCEPT) {
        Some(answer) if *answer == derive_accept_key(key.as_bytes()) => {
            Ok(is_subscriber && names_proofs(response.headers()))
        }
        _ => Err(NOT_WEBSOCKET),
    }
}

fn name_proofs(headers: &mut HeaderMap) {
    headers.insert(PROOFS_HEADER, HeaderValue::from_static(PROOFS_VERSION));
}

fn names_proofs(headers: &HeaderMap) -> bool {
    headers.get(PROOFS_HEADER).is_some_and(|version| version == PROOFS_VERSION)
}

/// Leaves what follows the head in `input`.
async fn read_head<Head: TryParse>(
    stream: &mut Stream,
    input: &mut BytesMut,
) -> Result<Head, Error> {
    while input.len() < MAX_HEAD {
        input.reserve(512);
        let capacity = MAX_HEAD - input.len();
        if stream.read_buf(&mut (&mut *input).limit(capacity)).await? == 0 {
            return Err(Error::Closed);
        }
        if let Some((len, head)) = Head::try_parse(input).map_err(|_| NOT_WEBSOCKET)? {
            input.advance(len);
            return Ok(head);
        }
    }
    Err(Error::Unexpected("an HTTP head of more than 8 KiB"))
}
