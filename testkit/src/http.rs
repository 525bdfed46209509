use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;

use crate::within;

/// The reply to an HTTP request, whose body is read a line at a time.
#[derive(Debug)]
pub struct HttpReply {
    /// Its status code.
    pub status: u16,
    lines: Lines<BufReader<TcpStream>>,
}

impl HttpReply {
    /// Sends a request such as `POST /login`, with one header of the caller's and a body of JSON.
    ///
    /// It speaks HTTP/1.0, in which a streamed body has no framing.
    pub async fn of(address: &str, request: &str, header: &str, body: &Value) -> Self {
        let (mut link, body) =
            (TcpStream::connect(address).await.expect("a server"), body.to_string());
        let about = format!("content-type: application/json\r\ncontent-length: {}", body.len());
        let request = format!("{request} HTTP/1.0\r\n{header}\r\n{about}\r\n\r\n{body}");
        link.write_all(request.as_bytes()).await.expect("sending a request");
        let mut reply = Self { status: 0, lines: BufReader::new(link).lines() };
        let first = reply.text().await.expect("a status line");
        reply.status =
            first.split(' ').nth(1).and_then(|code| code.parse().ok()).expect("a status");
        while reply.text().await.is_some_and(|header| !header.is_empty()) {}
        reply
    }

    /// The next line, or `None` after the last.
    pub async fn text(&mut self) -> Option<String> {
        within("a line of a reply", self.lines.next_line()).await.expect("reading a reply")
    }

    /// The next line as JSON, or null after the last.
    pub async fn line(&mut self) -> Value {
        let parse = |line: String| serde_json::from_str(&line).unwrap_or_else(|_| panic!("{line}"));
        self.text().await.map_or(Value::Null, parse)
    }
}
