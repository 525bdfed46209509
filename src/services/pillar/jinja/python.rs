//! Python's methods, and the filters for which the engine's result is not Jinja's.

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};

use super::guard::Guard;
use super::values::{bind, charge, or, text};

pub(super) fn method(
    guard: &Guard,
    state: &mut State<'_, '_>,
    value: &Value,
    name: &str,
    args: &[Value],
) -> Result<Value, Error> {
    let subject = value.as_str();
    charge(state, growth(value, name, args).saturating_add(subject.map_or(0, str::len)))?;
    match (subject, name) {
        (Some(subject), "title") => return bind(args, []).map(|[]| title(subject).into()),
        (Some(subject), "rsplit") => {
            let [separator, most] = bind(args, ["sep", "maxsplit"])?;
            let pieces = most.as_usize().map_or(usize::MAX, |most| most.saturating_add(1));
            charge(state, subject.matches(text(&separator)?).count() * size_of::<Value>())?;
            let pieces: Vec<_> = subject.rsplitn(pieces, text(&separator)?).collect();
            return Ok(pieces.into_iter().rev().collect());
        }
        (Some(format), "format") => guard.note_formatting(format),
        _ => {}
    }
    minijinja_contrib::pycompat::unknown_method_callback(state, value, name, args)
}

/// The most that a method of text can add to it. Those methods take no account of fuel themselves.
fn growth(value: &Value, method: &str, args: &[Value]) -> usize {
    let text = value.as_str().unwrap_or_default();
    let printed = |value: &Value| value.as_str().map_or_else(|| value.to_string().len(), str::len);
    match (method, args) {
        ("replace", [old, new, ..]) => {
            text.matches(old.as_str().unwrap_or_default()).count().saturating_mul(printed(new))
        }
        ("split", [separator, ..]) if let Some(separator) = separator.as_str() => {
            text.matches(separator).count().saturating_mul(size_of::<Value>())
        }
        ("split" | "splitlines", _) => {
            text.matches(char::is_whitespace).count().saturating_mul(size_of::<Value>())
        }
        ("join", [items]) => {
            let sizes =
                items.try_iter().into_iter().flatten().map(|item| text.len() + printed(&item));
            sizes.fold(0, usize::saturating_add)
        }
        ("format", _) => {
            let longest = args.iter().map(printed).max().unwrap_or(0);
            let fields = text.split('{').skip(1).filter_map(|rest| rest.split('}').next());
            let widths = fields.flat_map(|field| field.split(|c: char| !c.is_ascii_digit()));
            let sizes = widths.map(|digits| match digits {
                "" => longest,
                digits => digits.parse().unwrap_or(usize::MAX).max(longest),
            });
            sizes.fold(0, usize::saturating_add)
        }
        _ => 0,
    }
}

/// A word is a run of letters.
fn title(text: &str) -> String {
    let (mut titled, mut is_in_word) = (String::new(), false);
    for c in text.chars() {
        match is_in_word {
            true => titled.extend(c.to_lowercase()),
            false => titled.extend(c.to_uppercase()),
        }
        is_in_word = c.is_lowercase() || c.is_uppercase();
    }
    titled
}

/// What is no number gives the default.
pub(super) fn int(state: &State<'_, '_>, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [default, base] = bind(args, ["default", "base"])?;
    let value = value.as_str().map_or_else(|| value.clone(), |text| text.trim().into());
    let (base, no_names) = (u32::try_from(or(base, 10))?, std::iter::empty::<(String, Value)>());
    minijinja::filters::int(state, &value, Some(or(default, 0)), Some(base), no_names.collect())
}

pub(super) fn float(value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [default] = bind(args, ["default"])?;
    let number = match value.kind() {
        ValueKind::String => text(value)?.trim().parse().ok(),
        ValueKind::Bool => Some(f64::from(value.is_true())),
        _ => f64::try_from(value.clone()).ok(),
    };
    Ok(number.map_or_else(|| or(default, 0.0), Value::from))
}

/// Keeps the last line end.
pub(super) fn indent(state: &State<'_, '_>, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [width, first, blank] = bind(args, ["width", "first", "blank"])?;
    let width = usize::try_from(or(width, 4))?;
    let lines = value.to_string();
    charge(state, width.saturating_mul(1 + lines.matches('\n').count()))?;
    let indent = |(index, line): (usize, &str)| {
        let is_indented =
            if index == 0 { first.is_true() } else { blank.is_true() || !line.is_empty() };
        " ".repeat(if is_indented { width } else { 0 }) + line
    };
    let indented = lines.split('\n').enumerate().map(indent).collect::<Vec<_>>().join("\n");
    Ok(if value.is_safe() { Value::from_safe_string(indented) } else { indented.into() })
}
