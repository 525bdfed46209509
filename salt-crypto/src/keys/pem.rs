//! PEM as people save it. The strict parsers refuse indents and rewrapped lines.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use rsa::pkcs8::der::{Decode, ErrorKind, asn1::AnyRef};
use salt_proto::Excerpt;
use zeroize::Zeroizing;

use super::InvalidKey;

/// Ten times the largest private key, which leaves room for the dump that `openssl -text` adds.
pub(super) const MAX_LEN: usize = 64 << 10;
/// What one line of 64 characters encodes.
const LINE_BYTES: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Public,
    Private,
}

/// The DER of the first block. Which structure it holds is left to the caller: M2Crypto put SPKI
/// under PKCS#1's label.
pub(super) fn decode(text: &str, wanted: Kind) -> Result<Zeroizing<Vec<u8>>, InvalidKey> {
    if text.len() > MAX_LEN {
        return Err(InvalidKey::TooLong);
    }
    if text.chars().all(is_blank) {
        return Err(InvalidKey::Empty);
    }
    let Some((_, rest)) = text.split_once("-----BEGIN") else {
        return Err(InvalidKey::NotPem);
    };
    let (label, rest) = rest.split_once("-----").ok_or(InvalidKey::Truncated)?;
    match (kind(label)?, wanted) {
        (Kind::Public, Kind::Private) => return Err(InvalidKey::NotPrivate),
        (Kind::Private, Kind::Public) => return Err(InvalidKey::NotPublic),
        _ => {}
    }
    let (body, _) = rest.split_once("-----END").ok_or(InvalidKey::Truncated)?;
    if body.contains("Proc-Type:") {
        return Err(InvalidKey::Encrypted);
    }

    let mut base64 = Zeroizing::new(String::with_capacity(body.len()));
    base64.extend(body.chars().filter(|&c| !is_blank(c)));
    let mut der = Zeroizing::new(Vec::with_capacity(body.len()));
    STANDARD_NO_PAD
        .decode_vec(base64.trim_end_matches('='), &mut der)
        .map_err(|_| InvalidKey::Damaged)?;
    match AnyRef::from_der(&der).map_err(|error| error.kind()) {
        Ok(_) => Ok(der),
        Err(ErrorKind::Incomplete { .. }) => Err(InvalidKey::Truncated),
        Err(_) => Err(InvalidKey::Damaged),
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{200b}'
}

fn kind(label: &str) -> Result<Kind, InvalidKey> {
    match label.split_whitespace().collect::<Vec<_>>().as_slice() {
        ["PUBLIC", "KEY"] | ["RSA", "PUBLIC", "KEY"] => Ok(Kind::Public),
        ["PRIVATE", "KEY"] | ["RSA", "PRIVATE", "KEY"] => Ok(Kind::Private),
        ["ENCRYPTED", "PRIVATE", "KEY"] => Err(InvalidKey::Encrypted),
        ["EC" | "DSA", ..] => Err(InvalidKey::NotRsa),
        _ => Err(InvalidKey::UnsupportedLabel(Excerpt::of(label.trim()))),
    }
}

/// One block with LF line ends, without a final one. It has capacity to add one without regrowing,
/// which would leave a copy of a private key behind.
pub(super) fn encode(label: &str, der: &[u8]) -> String {
    let mut text = String::with_capacity(2 * (der.len() + label.len()) + 40);
    text.extend(["-----BEGIN ", label, "-----\n"]);
    encode_body(der, &mut text);
    text.extend(["-----END ", label, "-----"]);
    text
}

pub(super) fn encode_body(der: &[u8], text: &mut String) {
    for line in der.chunks(LINE_BYTES) {
        STANDARD.encode_string(line, text);
        text.push('\n');
    }
}
