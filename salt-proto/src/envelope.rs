use bytes::Bytes;

use crate::msgpack::{Error, Limits, Reader, Style, Writer};
use crate::{Map, Value};

/// The outer MessagePack map of a message, which holds its [`Load`] and says how that is encrypted.
///
/// Requests, publishes, sign-in replies and a subscriber's hello all have one.
///
/// Nothing in it is authenticated.
///
/// ```
/// # use salt_proto::{Envelope, Load, Map};
/// let sent = Envelope::new(Load::Clear(Map::new().with("cmd", "ping")));
/// let packed = sent.pack()?;
/// assert_eq!(Envelope::unpack(&packed)?, sent);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Envelope {
    /// The content, which also decides the `enc` field.
    pub load: Load,
    /// The protocol version of a request.
    pub version: Option<u32>,
    /// Whose session key seals the load, in protocol 3.
    pub id: Option<String>,
    /// The RSA padding that the sender wants keys wrapped with.
    pub enc_algo: Option<String>,
    /// The signature scheme of `sig`, or the one that the sender wants.
    pub sig_algo: Option<String>,
    /// The master's signature over the bytes of the load.
    pub sig: Option<Bytes>,
}

/// What an [`Envelope`] carries.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Load {
    /// A map in the clear.
    Clear(Map),
    /// A map in the clear, packed once more so that it can be signed.
    Packed(Bytes),
    /// A crypticle.
    Sealed(Bytes),
}

impl Envelope {
    /// An envelope with nothing but its load.
    pub fn new(load: Load) -> Self {
        Self { load, version: None, id: None, enc_algo: None, sig_algo: None, sig: None }
    }

    /// Reads an envelope, without copying ciphertext. Unknown fields are skipped.
    pub fn unpack(packed: &Bytes) -> Result<Self, Error> {
        let mut reader = Reader::new(packed, Limits::CLEAR);
        let mut envelope = Self::new(Load::Packed(Bytes::new()));
        let (mut enc, mut load) = (None, None);
        for _ in 0..reader.map_len()? {
            match reader.raw().ok_or(Error::Expected("an envelope with text keys"))? {
                b"enc" => enc = text(&mut reader)?,
                b"load" => load = Some(read_load(&mut reader, packed)?),
                b"version" => {
                    envelope.version = reader.value()?.as_u64().and_then(|v| v.try_into().ok());
                }
                b"id" => envelope.id = text(&mut reader)?.map(str::to_owned),
                b"enc_algo" => envelope.enc_algo = text(&mut reader)?.map(str::to_owned),
                b"sig_algo" => envelope.sig_algo = text(&mut reader)?.map(str::to_owned),
                b"sig" => envelope.sig = raw(&mut reader)?.map(|sig| packed.slice_ref(sig)),
                _ => _ = reader.packed()?,
            }
        }
        reader.finish()?;
        envelope.load = match (enc, load) {
            (Some("clear"), Some(load)) => load,
            (Some("aes"), Some(Load::Packed(ciphertext))) => Load::Sealed(ciphertext),
            _ => return Err(Error::Expected("an envelope with a clear or an encrypted load")),
        };
        Ok(envelope)
    }

    /// Packs the envelope as Salt does.
    pub fn pack(&self) -> Result<Bytes, Error> {
        let texts = [("id", &self.id), ("enc_algo", &self.enc_algo), ("sig_algo", &self.sig_algo)];
        let texts = texts.iter().filter_map(|(key, text)| Some((key, text.as_deref()?)));
        let (enc, load_len) = match &self.load {
            Load::Clear(_) => ("clear", 0),
            Load::Packed(bytes) => ("clear", bytes.len()),
            Load::Sealed(bytes) => ("aes", bytes.len()),
        };
        let mut packed =
            Vec::with_capacity(load_len + self.sig.as_ref().map_or(0, Bytes::len) + 160);
        let mut writer = Writer { out: &mut packed, style: Style::Raw };
        let optional = usize::from(self.version.is_some()) + usize::from(self.sig.is_some());
        writer.map_len(2 + optional + texts.clone().count())?;
        writer.text("enc")?;
        writer.text(enc)?;
        writer.text("load")?;
        match &self.load {
            Load::Clear(map) => writer.map(map, 1)?,
            Load::Packed(bytes) | Load::Sealed(bytes) => writer.bytes(bytes)?,
        }
        if let Some(version) = self.version {
            writer.text("version")?;
            writer.value(&version.into())?;
        }
        if let Some(sig) = &self.sig {
            writer.text("sig")?;
            writer.bytes(sig)?;
        }
        for (key, text) in texts {
            writer.text(key)?;
            writer.text(text)?;
        }
        Ok(packed.into())
    }
}

fn read_load(reader: &mut Reader<'_>, packed: &Bytes) -> Result<Load, Error> {
    if let Some(bytes) = reader.raw() {
        return Ok(Load::Packed(packed.slice_ref(bytes)));
    }
    match reader.value()? {
        Value::Map(map) => Ok(Load::Clear(map)),
        _ => Err(Error::Expected("a load that is a map or bytes")),
    }
}

/// A field of another type, such as nil, counts as absent.
fn raw<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, Error> {
    match reader.raw() {
        None => reader.packed().map(|_| None),
        found => Ok(found),
    }
}

fn text<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a str>, Error> {
    Ok(raw(reader)?.and_then(|bytes| str::from_utf8(bytes).ok()))
}
