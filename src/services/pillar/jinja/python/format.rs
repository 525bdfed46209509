//! `'…'.format(values)`.

use super::super::error::{Error, Result, invalid, unsupported};
use super::super::guard::Taint;
use super::super::text::{Builder, Text, add_taint};
use super::padding::{Layout, character, take_number, take_one_of};
use super::{Args, Value};

pub(super) fn braces(format: &Text, args: &Args) -> Result<Text> {
    if !format.taint().is_none() {
        // A minion's format can pad with spaces.
        add_taint(Taint::EVERYTHING);
    }
    Formatter { args, next_index: Some(0) }.run(format, true)
}

fn malformed() -> Error {
    invalid("the format is malformed, or does not fit its value")
}

struct Formatter<'a> {
    args: &'a Args,
    /// `None` once a field has given its own number.
    next_index: Option<usize>,
}

impl Formatter<'_> {
    fn run(&mut self, format: &Text, may_nest: bool) -> Result<Text> {
        let (mut out, mut rest) = (Builder::default(), format.peek());
        while let Some((before, after)) =
            rest.find(['{', '}']).and_then(|at| rest.split_at_checked(at))
        {
            out.push(&format.part(before))?;
            if let Some((brace, after)) = ["{{", "}}"]
                .iter()
                .find_map(|twice| Some((twice.get(1..)?, after.strip_prefix(twice)?)))
            {
                out.push(&format.part(brace))?;
                rest = after;
                continue;
            }
            let (inside, mut depth) = (after.strip_prefix('{').ok_or_else(malformed)?, 1);
            let field;
            let closes = |c| {
                depth += i32::from(c == '{') - i32::from(c == '}');
                depth == 0
            };
            (field, rest) = inside.split_once(closes).ok_or_else(malformed)?;
            out.push(&self.field(format, field, may_nest)?)?;
        }
        out.push(&format.part(rest)).map(|()| out.finish())
    }

    fn field(&mut self, format: &Text, field: &str, may_nest: bool) -> Result<Text> {
        let (name, spec) = field.split_once(':').unwrap_or((field, ""));
        let (name, conversion) = name.split_once('!').map_or((name, None), |(a, b)| (a, Some(b)));
        if name.matches('[').count() != name.matches(']').count() {
            return Err(unsupported("this key in a field"));
        }
        let value = self.argument(name)?;
        let value = match conversion {
            None => value,
            Some("s") => value.to_text()?.into(),
            Some("r") => value.repr()?.into(),
            Some("a") => return Err(unsupported("`!a`")),
            Some(_) => return Err(malformed()),
        };
        match spec.contains('{') {
            true if may_nest => apply(&value, self.run(&format.part(spec), false)?.read()),
            true => Err(malformed()),
            false => apply(&value, spec),
        }
    }

    /// The value of a name such as `0`, `host` or `host.ports[0]`.
    fn argument(&mut self, name: &str) -> Result<Value> {
        let split = |text: &'_ str| text.find(['.', '[']).unwrap_or(text.len());
        let index = |text: &str| text.parse::<usize>().ok().filter(|_| !text.starts_with('+'));
        let (first, mut path) = name.split_at_checked(split(name)).unwrap_or_default();
        let found = match (index(first), self.next_index) {
            (None, Some(next)) if name.is_empty() => {
                self.next_index = Some(next + 1);
                self.args.positional.get(next)
            }
            (None, _) if first.is_empty() => {
                return Err(unsupported("this field without a number"));
            }
            (Some(_), Some(1..)) if path.is_empty() => return Err(malformed()),
            (Some(index), _) => {
                self.next_index.take_if(|_| path.is_empty());
                self.args.positional.get(index)
            }
            (None, _) => self
                .args
                .named
                .iter()
                .find(|(given, _)| given.peek() == first)
                .map(|(_, value)| value),
        };
        let mut value = found.ok_or_else(|| invalid("a field has no value"))?.clone();
        while !path.is_empty() {
            let step;
            value = if let Some(rest) = path.strip_prefix('.') {
                (step, path) = rest.split_at_checked(split(rest)).unwrap_or_default();
                value.attribute(&step.into())?
            } else {
                let rest = path.strip_prefix('[').and_then(|rest| rest.split_once(']'));
                (step, path) = rest.ok_or_else(malformed)?;
                value.item(&index(step).map_or_else(|| step.into(), Value::from))?
            };
            if step.is_empty() {
                return Err(malformed());
            }
        }
        Ok(value)
    }
}

/// Python's `format(value, spec)`.
fn apply(value: &Value, mut spec: &str) -> Result<Text> {
    const ALIGNMENTS: &str = "<>^=";
    if spec.is_empty() {
        return value.to_text();
    }
    let (spec, mut layout) = (&mut spec, Layout::default());
    let mut chars = spec.chars();
    if let (Some(fill), rest) = (chars.next(), chars.as_str())
        && rest.starts_with(|c| ALIGNMENTS.contains(c))
    {
        (layout.fill, *spec) = (Some(fill), rest);
    }
    layout.align = take_one_of(spec, ALIGNMENTS);
    let sign = take_one_of(spec, "+- ");
    layout.sign = sign.filter(|sign| *sign != '-');
    layout.is_alternate = take_one_of(spec, "#").is_some();
    if layout.fill.is_none() && take_one_of(spec, "0").is_some() {
        layout.fill = Some('0');
        layout.align = layout.align.or(value.as_float().map(|_| '='));
    }
    layout.width = take_number(spec).unwrap_or(0);
    layout.grouping = take_one_of(spec, ",_");
    if take_one_of(spec, ".").is_some() {
        layout.precision = Some(take_number(spec).ok_or_else(malformed)?);
    }
    let kind = take_one_of(spec, "sbcdoxXeEfFgG%");
    if spec.contains(['n', 'z']) {
        return Err(unsupported("the format `n` or `z`"));
    }
    let is_bare = sign.is_none() && !layout.is_alternate && layout.grouping.is_none();
    match (value, value.as_int(), kind) {
        _ if !spec.is_empty() => Err(malformed()),
        (Value::Str(text), _, None | Some('s')) if is_bare && layout.align != Some('=') => {
            layout.string(text, '<')
        }
        (_, Some(_), None | Some('b' | 'c' | 'd' | 'o' | 'x' | 'X'))
            if layout.precision.is_some() =>
        {
            Err(malformed())
        }
        (_, Some(code), Some('c')) if is_bare => layout.string(&character(code)?, '>'),
        (_, Some(number), None | Some('d')) => layout.integer(number, 'd'),
        (_, Some(number), Some(kind @ ('b' | 'o' | 'x' | 'X'))) if layout.grouping != Some(',') => {
            layout.integer(number, kind)
        }
        (_, _, None | Some('e' | 'E' | 'f' | 'F' | 'g' | 'G' | '%')) => {
            layout.float(value.defined()?.as_float().ok_or_else(malformed)?, kind)
        }
        _ => Err(malformed()),
    }
}
