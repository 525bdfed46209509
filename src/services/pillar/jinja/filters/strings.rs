//! Jinja's filters for text.

use std::fmt::Write;

use super::super::error::{Result, invalid, unsupported};
use super::super::python::{
    Args, Dict, Operator, Optional, Value, escape, is_space, is_word, join, lines, percent, repeat,
    replace, string_method,
};
use super::super::runtime::reserve;
use super::super::text::Text;
use super::table::{Table, whole_number};

/// Where Python's `pprint` starts to break lines.
const PRETTY_WIDTH: usize = 80;

pub(super) const FILTERS: Table = &[
    ("string", |value, args| args.none().and(value.to_text()).map(Value::Str)),
    ("safe", |value, args| args.none().and(value.to_text()).map(|text| text.markup(true).into())),
    ("e", escape_filter),
    ("escape", escape_filter),
    ("forceescape", |value, args| escape_filter(value.to_text()?.markup(false).into(), args)),
    ("upper", |value, args| string_method(&value.to_text()?, "upper", args)),
    ("lower", |value, args| string_method(&value.to_text()?, "lower", args)),
    ("capitalize", |value, args| string_method(&value.to_text()?, "capitalize", args)),
    ("title", title),
    ("trim", |value, args| {
        let [chars] = args.optional(["chars"])?;
        string_method(&value.to_text()?, "strip", Args::of(chars))
    }),
    ("center", |value, args| {
        let [width] = args.optional(["width"])?;
        string_method(&value.to_text()?, "center", Args::of(width.or(Some(Value::Int(80)))))
    }),
    ("replace", |value, args| {
        let ([old, new], [count]) = args.bind(["old", "new"], ["count"])?;
        let (text, old, new) = (value.to_text()?, old.to_text()?, new.to_text()?);
        replace(text.read(), old.read(), new.read(), count.given()).map(Value::from)
    }),
    ("format", |value, args| {
        let values = match (args.positional.is_empty(), args.named.is_empty()) {
            (_, true) => Value::tuple(args.positional),
            (true, _) => Dict::plain(args.named.into_iter().map(|(name, it)| (name.into(), it)))?,
            _ => return Err(invalid("values are given both by position and by name")),
        };
        percent(&value.to_text()?, &values).map(Value::Str)
    }),
    ("indent", indent),
    ("truncate", truncate),
    ("wordcount", |value, args| {
        let text = args.none().and(value.to_text())?;
        Ok(text.peek().split(|c| !is_word(c)).filter(|word| !word.is_empty()).count().into())
    }),
    ("wordwrap", word_wrap),
    ("striptags", strip_tags),
    ("urlencode", url_encode),
    ("xmlattr", xml_attributes),
    ("pprint", pretty),
    ("python", |value, args| {
        Ok(pretty(value.usable()?.clone(), args)?.to_text()?.markup(true).into())
    }),
];

fn escape_filter(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    if let Value::Object(object) = &value {
        return Err(object.refuse("escaping"));
    }
    escape(&value.to_text()?).map(Value::Str)
}

fn title(value: Value, args: Args) -> Result<Value> {
    let (text, mut titled) = (args.none().and(value.to_text())?, String::new());
    for word in text.read().split_inclusive(|c| is_space(c) || "-({[<".contains(c)) {
        let mut chars = word.chars();
        titled.extend(chars.next().into_iter().flat_map(char::to_uppercase));
        titled.push_str(&chars.as_str().to_lowercase());
    }
    Ok(titled.into())
}

fn indent(value: Value, args: Args) -> Result<Value> {
    let [width, first, blank] = args.optional(["width", "first", "blank"])?;
    let (text, first, blank) = (value.text()?, first.flag(false)?, blank.flag(false)?);
    let indentation = match &width {
        Some(Value::Str(indentation)) => indentation.read().to_owned(),
        width => repeat(" ", width.as_ref().map_or(Ok(4), Value::size)?)?,
    };
    let indent = |text: &str| {
        let (ended, mut indented) = (format!("{text}\n"), String::new());
        for (index, line) in lines(&ended, false)?.into_iter().enumerate() {
            let is_indented = if index == 0 { first } else { blank || !line.is_empty() };
            reserve(indentation.len())?;
            indented.push_str(if index == 0 { "" } else { "\n" });
            indented.push_str(if is_indented { &indentation } else { "" });
            indented.push_str(line);
        }
        Ok(indented)
    };
    match width {
        Some(Value::Str(given)) if given.is_markup => Err(unsupported("indenting by `Markup`")),
        Some(Value::Str(given)) if !given.taint().is_none() => {
            Ok(Text::new(&indent(text.read())?).markup(text.is_markup).into())
        }
        // Line breaks from a minion are masked, so only the template's own are indented in the
        // masked copy.
        _ => text.map(indent).map(Value::Str),
    }
}

fn truncate(value: Value, args: Args) -> Result<Value> {
    let [length, kill_words, end, leeway] =
        args.optional(["length", "killwords", "end", "leeway"])?;
    let (length, end) =
        (length.as_ref().map_or(Ok(255), whole_number)?, end.unwrap_or_else(|| "...".into()));
    let (leeway, kept) =
        (leeway.given().map_or(Ok(5), whole_number)?, length.saturating_sub(end.len()? as i64));
    if kept < 0 || leeway < 0 {
        return Err(invalid("the length is too short for the ending"));
    }
    if value.len()? as i64 <= length.saturating_add(leeway) {
        return Ok(value);
    }
    let mut start = value.slice(&[Value::None, Value::Int(kept.into()), Value::None])?;
    if !kill_words.flag(false)?
        && let Some((words, _)) = start.read()?.rsplit_once(' ')
    {
        start = start.text()?.part(words).into();
    }
    Operator::Add.apply(&start, &end)
}

/// Python's `textwrap`, for one line. Breaking at hyphens is not supported.
pub(crate) fn wrap(
    line: &str,
    width: usize,
    breaks_words: bool,
    breaks_hyphens: bool,
) -> Result<Vec<String>> {
    reserve(line.len() * size_of::<char>())?;
    let chars: Vec<_> = line.chars().collect();
    if width == 0 {
        return Err(invalid("the width is not above zero"));
    }
    if breaks_hyphens && chars.len() > width && line.contains('-') {
        return Err(unsupported("wrapping text that has hyphens"));
    }
    let is_blank = |chunk: &&[char]| chunk.iter().all(|c| is_space(*c));
    let parts_words = |c: &char| matches!(c, '\t'..='\r' | ' ');
    let mut chunks = chars.chunk_by(|a, b| parts_words(a) == parts_words(b)).peekable();
    let mut wrapped = Vec::new();
    while chunks.peek().is_some() {
        reserve(size_of::<Value>())?;
        chunks.next_if(|chunk| !wrapped.is_empty() && is_blank(chunk));
        let (mut taken, mut left) = (Vec::new(), width);
        while let Some(chunk) = chunks.next_if(|chunk| chunk.len() <= left) {
            taken.push(chunk);
            left -= chunk.len();
        }
        match chunks.peek_mut().filter(|chunk| chunk.len() > width) {
            Some(long) if breaks_words => taken.extend(long.split_off(..left)),
            Some(_) if taken.is_empty() => taken.extend(chunks.next()),
            _ => {}
        }
        taken.pop_if(|chunk| is_blank(chunk));
        wrapped
            .extend((!taken.is_empty()).then(|| taken.into_iter().flatten().collect::<String>()));
    }
    Ok(wrapped)
}

fn word_wrap(value: Value, args: Args) -> Result<Value> {
    let [width, breaks_words, separator, breaks_hyphens] =
        args.optional(["width", "break_long_words", "wrapstring", "break_on_hyphens"])?;
    let separator = separator.given().map_or(Ok(Text::new("\n")), |it| it.text().cloned())?;
    if separator.is_markup {
        return Err(unsupported("wrapping with `Markup`"));
    }
    let (width, mut pieces) = (width.as_ref().map_or(Ok(79), whole_number)?, Vec::new());
    let width = usize::try_from(width).unwrap_or(0);
    for line in lines(value.read()?, false)? {
        let wrapped = wrap(line, width, breaks_words.flag(true)?, breaks_hyphens.flag(true)?)?;
        pieces.push(join(&separator, &wrapped.iter().map(|it| Text::new(it)).collect::<Vec<_>>())?);
    }
    join(&separator, &pieces).map(Value::Str)
}

fn strip_tags(value: Value, args: Args) -> Result<Value> {
    let text = args.none().and(value.to_text())?;
    let (mut rest, mut kept) = (text.read(), String::new());
    if rest.contains('&') || rest.contains("<!--") {
        return Err(unsupported("text with entities or comments"));
    }
    while let Some((before, tag)) = rest.split_once('<')
        && let Some((_, after)) = tag.split_once('>')
    {
        kept.push_str(before);
        rest = after;
    }
    kept.push_str(rest);
    reserve(kept.len() * size_of::<&str>())?;
    Ok(kept.split(is_space).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ").into())
}

fn url_encode(value: Value, args: Args) -> Result<Value> {
    let quote = |value: &Value, is_query: bool| -> Result<String> {
        let mut quoted = String::new();
        for byte in value.to_text()?.read().bytes() {
            match char::from(byte) {
                '/' if !is_query => quoted.push('/'),
                ' ' if is_query => quoted.push('+'),
                c if c.is_ascii_alphanumeric() || "_.-~".contains(c) => quoted.push(c),
                _ => drop(write!(quoted, "%{byte:02X}")),
            }
        }
        reserve(quoted.len()).map(|()| quoted)
    };
    let pairs = match args.none().map(|()| &value)? {
        Value::Dict(dict) => dict.entries()?,
        _ if value.text().is_ok() || !value.is_iterable()? => {
            return quote(&value, false).map(Value::from);
        }
        _ => value.iter()?.map(|pair| Ok(pair?.unpack()?.into())).collect::<Result<_>>()?,
    };
    let pair = |(key, value): &(Value, Value)| Ok(quote(key, true)? + "=" + &quote(value, true)?);
    Ok(pairs.iter().map(pair).collect::<Result<Vec<_>>>()?.join("&").into())
}

fn xml_attributes(value: Value, args: Args) -> Result<Value> {
    let ([leading_space], mut attributes) = (args.optional(["autospace"])?, String::new());
    for (key, value) in value.dict()?.entries()? {
        if value.is_none() || value.is_undefined() {
            continue;
        }
        if key.read()?.contains(|c| matches!(c, '\t'..='\r' | ' ' | '/' | '>' | '=')) {
            return Err(invalid("an attribute's name has a character that XML forbids"));
        }
        let (key, value) = (escape(key.text()?)?, escape(&value.to_text()?)?);
        attributes.extend((!attributes.is_empty() || leading_space.flag(true)?).then_some(' '));
        attributes.extend([key.read(), "=\"", value.read(), "\""]);
    }
    Ok(attributes.into())
}

fn pretty(value: Value, args: Args) -> Result<Value> {
    let text = args.none().and_then(|()| value.pretty())?;
    match text.peek().chars().count() {
        ..=PRETTY_WIDTH => Ok(text.into()),
        _ => Err(unsupported("a value that is too long for one line")),
    }
}
