//! Salt's filters that load, encode and hash text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use salt_proto::Value as Data;
use sha1::{Digest, Sha1};

use super::super::super::error::PillarErrorKind;
use super::super::super::renderer::Format;
use super::super::document::{digest_of, masked_copy, read_document};
use super::super::error::{Error, Result, unsupported};
use super::super::guard::Taint;
use super::super::python::{Args, Flavor, Value, too_large};
use super::super::runtime::{reserve, step};
use super::super::text::{Text, add_taint};
use super::table::Table;
use crate::runtime::digest::HashType;

/// The namespace of Salt's `uuid` filter.
const UUID_NAMESPACE: u128 = 0x9163_3ebf_1c86_5e33_935a_2806_1f4b_480e;

pub(super) const FILTERS: Table = &[
    ("load_yaml", |value, args| load(&value, args, Format::Yaml)),
    ("load_json", |value, args| load(&value, args, Format::Json)),
    ("load_text", |value, args| args.none().and_then(|()| loaded_text(&value))),
    ("base64_encode", |value, args| Ok(STANDARD.encode(args.none().and(value.read())?).into())),
    ("base64_decode", base64_decode),
    ("md5", |value, args| hash(HashType::Md5, &value, args)),
    ("sha1", |value, args| hash(HashType::Sha1, &value, args)),
    ("sha256", |value, args| hash(HashType::Sha256, &value, args)),
    ("sha512", |value, args| hash(HashType::Sha512, &value, args)),
    ("uuid", uuid),
    ("quote", shell_quote),
];

fn loaded_text(value: &Value) -> Result<Value> {
    match value {
        // An imported template gives the text that it printed.
        Value::Object(object) if let Ok(text) = object.text() => Ok(text.into()),
        _ => value.usable().cloned(),
    }
}

fn load(value: &Value, args: Args, format: Format) -> Result<Value> {
    let text = args.none().and_then(|()| loaded_text(value))?;
    let text = text.text()?;
    // Parsing costs about a step for every few bytes.
    reserve(text.peek().len().saturating_mul(4))?;
    let (true_text, masked) = (text.peek(), masked_copy(text));
    let parse = || read_document(true_text, masked, format, Format::parse);
    let data =
        super::super::runtime::document(digest_of(b"load", true_text, masked, format), parse);
    let data = data.map_err(|problem| {
        Error::new(problem.kind, format!("in the loaded text, {}", problem.cause))
    })?;
    if format == Format::Yaml && has_vast_integer(&data, text) {
        return Err(too_large());
    }
    // An escape or a tag can stand for any character.
    let can_decode = text.taint().has('\\') || text.taint().has('!');
    let taint = if can_decode { Taint::EVERYTHING } else { text.taint() };
    Value::from_data(&data, Flavor::Plain, &|_| taint)
}

/// Our YAML gives an integer beyond 64 bits as its digits, as Salt sends it to a minion.
fn has_vast_integer(data: &Data, yaml: &Text) -> bool {
    match data {
        Data::List(items) => items.iter().any(|item| has_vast_integer(item, yaml)),
        Data::Map(map) => map
            .iter()
            .any(|(key, item)| has_vast_integer(key, yaml) || has_vast_integer(item, yaml)),
        Data::String(text) => {
            let digits = text.strip_prefix('-').unwrap_or(text);
            let is_quoted =
                |quote| step().is_ok() && yaml.peek().contains(&format!("{quote}{text}"));
            digits.starts_with(|c| c != '0')
                && digits.bytes().all(|byte| byte.is_ascii_digit())
                && text.parse::<i64>().is_err()
                && text.parse::<u64>().is_err()
                && !['"', '\''].into_iter().any(is_quoted)
        }
        _ => false,
    }
}

fn base64_decode(value: Value, args: Args) -> Result<Value> {
    let text = args.none().and(value.text())?;
    if !text.taint().is_none() {
        add_taint(Taint::EVERYTHING);
    }
    // Python skips characters outside the base64 alphabet, such as line ends.
    let mut encoded = text.read().to_owned();
    encoded.retain(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
    let decoded = STANDARD.decode(encoded).map_err(|_| unsupported("irregular Base64"))?;
    Ok(String::from_utf8(decoded).map_err(|_| unsupported("data that is not text"))?.into())
}

fn hash(kind: HashType, value: &Value, args: Args) -> Result<Value> {
    let digest = kind.of(args.none().and(value.read())?.as_bytes());
    digest.map(Value::from).map_err(|error| Error::new(PillarErrorKind::Invalid, error))
}

/// A UUID of version 5.
fn uuid(value: Value, args: Args) -> Result<Value> {
    let name = args.none().and(value.read())?;
    let digest =
        Sha1::new().chain_update(UUID_NAMESPACE.to_be_bytes()).chain_update(name).finalize();
    let bits = u128::from_be_bytes(digest.first_chunk().copied().unwrap_or_default());
    let mut text = format!("{:032x}", bits & !(0xf << 76 | 0b11 << 62) | 5 << 76 | 0b10 << 62);
    [8, 13, 18, 23].into_iter().for_each(|at| text.insert(at, '-'));
    Ok(text.into())
}

fn shell_quote(value: Value, args: Args) -> Result<Value> {
    if !args.none().and(value.is_true())? {
        return Ok("''".into());
    }
    let text = value.text()?;
    if text.read().chars().all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c)) {
        return Ok(value);
    }
    if text.is_markup {
        return Err(unsupported("quoting the `Markup` that a filter gave"));
    }
    Ok(Text::new(&format!("'{}'", text.read().replace('\'', r#"'"'"'"#))).into())
}
