//! JSON, as Python writes it.

use std::fmt::Write;

use super::super::error::{Result, invalid, unsupported};
use super::super::guard::Quoting;
use super::super::python::{Args, Optional, SeqKind, Value, float_repr, repeat, sorted};
use super::super::runtime::step;
use super::super::text::{Builder, Text};
use super::table::Table;

pub(super) const FILTERS: Table = &[
    ("json", |value, args| {
        let [sort_keys, indent] = args.optional(["sort_keys", "indent"])?;
        Ok(Json::new(sort_keys.flag(true)?, &indent)?.text(&value)?.markup(true).into())
    }),
    ("tojson", to_json),
];

fn to_json(value: Value, mut args: Args) -> Result<Value> {
    let (sort_keys, ascii) = (args.take("sort_keys"), args.take("ensure_ascii"));
    if args.named.iter().any(|(name, _)| name.peek() != "indent") {
        return Err(unsupported("an option other than `indent`, `sort_keys` and `ensure_ascii`"));
    }
    let [indent] = args.optional(["indent"])?;
    let json = Json::new(sort_keys.flag(false)?, &indent)?;
    Json { is_ascii: ascii.flag(true)?, is_for_html: true, ..json }.text(&value).map(Value::Str)
}

struct Json {
    sort_keys: bool,
    indent: Option<usize>,
    is_ascii: bool,
    is_for_html: bool,
}

impl Json {
    fn new(sort_keys: bool, indent: &Option<Value>) -> Result<Self> {
        let width = |indent: &Value| indent.size().map_err(|_| unsupported("this indent"));
        let indent = indent.given().map(width).transpose()?;
        Ok(Self { sort_keys, indent, is_ascii: false, is_for_html: false })
    }

    fn text(&self, value: &Value) -> Result<Text> {
        let mut out = Builder::default();
        self.write(value, 0, &mut out).map(|()| out.finish())
    }

    fn write(&self, value: &Value, depth: usize, out: &mut Builder) -> Result<()> {
        step()?;
        let (entries, [open, close]): (Vec<_>, _) = match value {
            Value::Str(text) => return self.string(text, out),
            Value::Seq(seq) if !matches!(seq.kind, SeqKind::Range | SeqKind::Set) => {
                (seq.to_vec()?.into_iter().map(|item| (None, item)).collect(), ["[", "]"])
            }
            Value::Dict(dict) => {
                let mut entries = dict.entries()?;
                if self.sort_keys {
                    entries = sorted(entries, false, |(key, _)| Ok(key.clone()))?;
                }
                (entries.into_iter().map(|(key, item)| (Some(key), item)).collect(), ["{", "}"])
            }
            _ => return out.syntax(&scalar(value)?),
        };
        out.syntax(open)?;
        for (index, (key, item)) in entries.iter().enumerate() {
            out.syntax(if index == 0 {
                ""
            } else if self.indent.is_some() {
                ","
            } else {
                ", "
            })?;
            self.new_line(depth + 1, out)?;
            match key {
                Some(Value::Str(key)) => self.string(key, out).and_then(|()| out.syntax(": "))?,
                Some(key) => out.syntax(&format!("\"{}\": ", scalar(key)?))?,
                None => {}
            }
            self.write(item, depth + 1, out)?;
        }
        if !entries.is_empty() {
            self.new_line(depth, out)?;
        }
        out.syntax(close)
    }

    fn new_line(&self, depth: usize, out: &mut Builder) -> Result<()> {
        let Some(width) = self.indent else { return Ok(()) };
        out.syntax("\n")?;
        out.syntax(&repeat(" ", width.saturating_mul(depth))?)
    }

    fn string(&self, text: &Text, out: &mut Builder) -> Result<()> {
        let mut quoted = String::from('"');
        for c in text.peek().chars() {
            let is_escaped =
                c < ' ' || (self.is_ascii && c > '~') || (self.is_for_html && "<>&'".contains(c));
            match c {
                '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
                '\x08' => quoted.push_str("\\b"),
                '\x0c' => quoted.push_str("\\f"),
                _ if is_escaped => {
                    for unit in c.encode_utf16(&mut [0; 2]) {
                        let _ = write!(quoted, "\\u{unit:04x}");
                    }
                }
                _ => quoted.push(c),
            }
        }
        out.spelled(text, &(quoted + "\""), Quoting::Escaped)
    }
}

fn scalar(value: &Value) -> Result<String> {
    Ok(match value {
        Value::None => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => {
            float_repr(*number).replace("nan", "NaN").replace("inf", "Infinity")
        }
        Value::Undefined(_) | Value::Object(_) => return Err(value.is_not("JSON")),
        _ => return Err(invalid(format!("JSON cannot hold {}", value.type_name()))),
    })
}
