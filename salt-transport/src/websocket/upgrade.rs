//! The HTTP exchange that opens a WebSocket.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use salt_proto::frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tungstenite::client::IntoClientRequest;
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::{client, derive_accept_key, server};
use tungstenite::http::StatusCode;
use tungstenite::http::header::SEC_WEBSOCKET_ACCEPT;

use crate::net::Stream;
use crate::{Endpoint, Error};

/// Stock Salt's is 300 bytes. Proxies add a few lines.
const MAX_HEAD: usize = 8 << 10;
const NOT_WEBSOCKET: Error = Error::Frame(frame::Error::WrongProtocol("WebSocket"));
const REFUSAL: &[u8] = b"HTTP/1.1 426 Upgrade Required\r\nUpgrade: websocket\r\n\
    Connection: upgrade, close\r\nContent-Length: 0\r\n\r\n";

/// Reads a client's request, and gives the answer to send. Like Salt, it takes any path.
pub(crate) async fn accept(stream: &mut Stream, input: &mut BytesMut) -> Result<Bytes, Error> {
    let request: server::Request = read_head(stream, input).await?;
    let Ok(response) = server::create_response(&request) else {
        stream.write_all(REFUSAL).await?;
        stream.shutdown().await?;
        return Err(NOT_WEBSOCKET);
    };
    let mut answer = Vec::new();
    server::write_response(&mut answer, &response).map_err(|_| NOT_WEBSOCKET)?;
    Ok(answer.into())
}

pub(crate) async fn connect(
    stream: &mut Stream,
    input: &mut BytesMut,
    endpoint: &Endpoint,
    path: &str,
) -> Result<(), Error> {
    let request = format!("ws://{endpoint}{path}").into_client_request();
    let (request, key) = request
        .and_then(client::generate_request)
        .map_err(|error| Error::Handshake(format!("the host does not fit in a URL: {error}")))?;
    stream.write_all(&request).await?;
    stream.flush().await?;
    let response: client::Response = read_head(stream, input).await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(Error::Handshake(format!("the server answered HTTP {}", response.status())));
    }
    match response.headers().get(SEC_WEBSOCKET_ACCEPT) {
        Some(proof) if *proof == derive_accept_key(key.as_bytes()) => Ok(()),
        _ => Err(NOT_WEBSOCKET),
    }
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
