//! `'…' % values`.

use super::super::error::{Result, invalid, unsupported};
use super::super::guard::Taint;
use super::super::text::{Builder, Text, add_taint};
use super::padding::{Layout, character, take_number, take_one_of};
use super::{SeqKind, Value};

pub(crate) fn percent(format: &Text, values: &Value) -> Result<Text> {
    if format.is_markup {
        return Err(unsupported("`%` on the `Markup` that a filter gave"));
    }
    if !format.taint().is_none() {
        // A minion's format can pad with spaces.
        add_taint(Taint::EVERYTHING);
    }
    // Python takes anything with items as a mapping, and lets that go unused.
    let is_mapping = match values {
        Value::Seq(seq) => matches!(seq.kind, SeqKind::List | SeqKind::Range),
        other => matches!(other, Value::Dict(_) | Value::Undefined(_)),
    };
    let items = if values.as_tuple().is_some() { values.to_vec()? } else { vec![values.clone()] };
    let (mut items, mut out, mut rest) = (items.into_iter(), Builder::default(), format.peek());
    while let Some((before, after)) = rest.split_once('%') {
        out.push(&format.part(before))?;
        rest = after;
        if take_one_of(&mut rest, "%").is_some() {
            out.syntax("%")?;
            continue;
        }
        if take_one_of(&mut rest, "(").is_some() {
            let name;
            (name, rest) = rest.split_once(')').ok_or_else(|| invalid("a `%(` is not closed"))?;
            if name.contains('(') {
                return Err(unsupported("brackets in the name after `%(`"));
            }
            let found = values.python_item(&name.into())?;
            items = vec![found.ok_or_else(|| invalid("`%` misses a named value"))?].into_iter();
        }
        out.push(&convert(&mut rest, &mut items)?)?;
    }
    if items.next().is_some() && !is_mapping {
        return Err(invalid("`%` has more values than placeholders"));
    }
    out.push(&format.part(rest)).map(|()| out.finish())
}

/// Reads one conversion off `rest`, and applies it.
fn convert(rest: &mut &str, items: &mut impl Iterator<Item = Value>) -> Result<Text> {
    let mut next = || items.next().ok_or_else(|| invalid("`%` has more placeholders than values"));
    let mut flags: String = std::iter::from_fn(|| take_one_of(rest, "-+ #0")).collect();
    let mut layout = Layout { width: take_number(rest).unwrap_or(0), ..Layout::default() };
    if layout.width == 0 && take_one_of(rest, "*").is_some() {
        let width = next()?.index()?;
        flags.extend((width < 0).then_some('-'));
        layout.width = width.unsigned_abs().try_into().unwrap_or(usize::MAX);
    }
    if take_one_of(rest, ".").is_some() {
        layout.precision = Some(match take_one_of(rest, "*") {
            Some(_) => next()?.size()?,
            None => take_number(rest).unwrap_or(0),
        });
    }
    take_one_of(rest, "hlL");
    let kind = take_one_of(rest, "sracdiuoxXeEfFgG");
    let kind = kind.ok_or_else(|| invalid("`%` is followed by no conversion that Python knows"))?;
    layout.sign = "+ ".chars().find(|sign| flags.contains(*sign));
    layout.is_alternate = flags.contains('#');
    if flags.contains('-') {
        layout.align = Some('<');
    } else if flags.contains('0') && !"srac".contains(kind) {
        (layout.fill, layout.align) = (Some('0'), Some('='));
    }
    let value = next()?;
    let integer = || value.as_int().ok_or_else(|| value.is_not("an integer"));
    match kind {
        's' => layout.string(&value.to_text()?, '>'),
        'r' => layout.string(&value.repr()?, '>'),
        'a' => Err(unsupported("`%a`")),
        'c' => {
            let is_character = value.text().is_ok() && value.len()? == 1;
            let text = if is_character { value.to_text()? } else { character(integer()?)? };
            Layout { precision: None, ..layout }.string(&text, '>')
        }
        'd' | 'i' | 'u' => layout.integer(value.truncated()?, 'd'),
        'o' | 'x' | 'X' => layout.integer(integer()?, kind),
        _ => layout.float(value.as_float().ok_or_else(|| value.is_not("a number"))?, Some(kind)),
    }
}
