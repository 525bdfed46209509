//! Values as Python prints them.

use salt_proto::python::string_repr;

use super::super::error::{Result, invalid, unsupported};
use super::super::filters::double_quoted;
use super::super::guard::Quoting;
use super::super::runtime::step;
use super::super::text::{Builder, Text};
use super::{Dict, Flavor, SeqKind, Value, View, float_repr, sorted};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Repr,
    /// As Salt prints the result of `{{ … }}`, with dictionaries that YAML can read.
    Printed,
    /// As `pprint` does on one line, with sorted keys.
    Pretty,
}

impl Value {
    /// `str(value)`, but `Markup` stays what it is.
    pub(crate) fn to_text(&self) -> Result<Text> {
        match self.usable()? {
            Self::Str(text) => Ok(text.clone()),
            Self::Undefined(_) => Ok(Text::default()),
            Self::Object(object) => object.text(),
            _ => self.repr(),
        }
    }

    pub(crate) fn repr(&self) -> Result<Text> {
        self.spelled(Style::Repr)
    }

    pub(crate) fn pretty(&self) -> Result<Text> {
        self.spelled(Style::Pretty)
    }

    fn spelled(&self, style: Style) -> Result<Text> {
        let mut out = Builder::default();
        write(self, style, &mut out).map(|()| out.finish())
    }

    /// What `{{ value }}` prints.
    pub(crate) fn print(&self, out: &mut Builder) -> Result<()> {
        match self {
            Self::Dict(dict) => {
                let entries = dict.entries()?;
                entries.iter().try_for_each(|(_, value)| value.usable().map(drop))?;
                write_entries(entries, Style::Printed, out)
            }
            Self::Seq(_) => write(self, Style::Printed, out),
            _ => out.push(&self.to_text()?),
        }
    }
}

fn write(value: &Value, style: Style, out: &mut Builder) -> Result<()> {
    step()?;
    match value {
        Value::Undefined(_) => out.syntax("Undefined"),
        Value::None => out.syntax("None"),
        Value::Bool(flag) => out.syntax(if *flag { "True" } else { "False" }),
        Value::Int(number) => out.syntax(&number.to_string()),
        Value::Float(number) => out.syntax(&float_repr(*number)),
        Value::Str(text) => {
            out.syntax(if text.is_markup { "Markup(" } else { "" })?;
            out.spelled(text, &string_repr(text.peek()), Quoting::Escaped)?;
            out.syntax(if text.is_markup { ")" } else { "" })
        }
        Value::Seq(seq) => match seq.kind {
            SeqKind::Group if style == Style::Printed => {
                Err(invalid("Salt cannot print the groups of `groupby`"))
            }
            SeqKind::List => write_items(["[", "]"], value, style, out),
            SeqKind::Tuple if seq.len() == 1 => write_items(["(", ",)"], value, style, out),
            SeqKind::Tuple | SeqKind::Group => write_items(["(", ")"], value, style, out),
            SeqKind::Set if seq.len() == 0 => out.syntax("set()"),
            SeqKind::Set if style != Style::Pretty => write_items(["{", "}"], value, style, out),
            SeqKind::Set | SeqKind::Range => {
                Err(unsupported(format!("printing {}", value.type_name())))
            }
        },
        Value::Dict(dict) | Value::View(dict, _) if is_spelled_as_ordered(value, dict, style) => {
            Err(unsupported("making a string of an ordered dictionary"))
        }
        Value::Dict(dict) if style == Style::Pretty => {
            let entries = sorted(dict.entries()?, false, |(key, _)| Ok(key.clone()));
            write_entries(entries.map_err(|_| unsupported("keys of unlike types"))?, style, out)
        }
        Value::Dict(dict) => write_entries(dict.entries()?, style, out),
        Value::View(_, part) => {
            let open = match part {
                View::Keys => "dict_keys([",
                View::Values => "dict_values([",
                View::Items => "dict_items([",
            };
            write_items([open, "])"], value, Style::Repr, out)
        }
        // Python prints its address.
        Value::Generator(_) => Err(unsupported("printing a generator without `| list`")),
        Value::Object(object) => Err(object.refuse("printing")),
    }
}

/// Whether Python would print `OrderedDict(…)`, whose form changes with its version.
fn is_spelled_as_ordered(value: &Value, dict: &Dict, style: Style) -> bool {
    dict.flavor == Flavor::Ordered && (style != Style::Printed || matches!(value, Value::View(..)))
}

fn write_items(
    [open, close]: [&str; 2],
    items: &Value,
    style: Style,
    out: &mut Builder,
) -> Result<()> {
    out.syntax(open)?;
    for (index, item) in items.iter()?.enumerate() {
        out.syntax(if index == 0 { "" } else { ", " })?;
        write(&item?, style, out)?;
    }
    out.syntax(close)
}

fn write_entries(entries: Vec<(Value, Value)>, style: Style, out: &mut Builder) -> Result<()> {
    out.syntax("{")?;
    for (index, (key, value)) in entries.iter().enumerate() {
        out.syntax(if index == 0 { "" } else { ", " })?;
        write(key, Style::Repr, out)?;
        out.syntax(": ")?;
        match value {
            Value::Str(text)
                if style == Style::Printed && text.peek().contains(['\n', '\r', '\t']) =>
            {
                if text.is_markup {
                    return Err(unsupported("printing a dictionary that holds lines of `Markup`"));
                }
                out.spelled(text, &double_quoted(text.peek()), Quoting::Escaped)?;
            }
            // What Salt prints depends on what is around the dictionary.
            Value::Undefined(_) if style == Style::Printed => {
                return Err(unsupported("printing a dictionary that holds an undefined value"));
            }
            _ => write(value, style, out)?,
        }
    }
    out.syntax("}")
}
