//! The methods of strings.

use super::super::error::{Result, invalid, unsupported};
use super::super::runtime::reserve;
use super::super::text::{Text, reserve_text};
use super::unicode::{self, is_line_break};
use super::{Args, Optional, Value, escape, format, is_space, join, repeat};

pub(super) const METHODS: &str = "split startswith endswith lower upper replace format join strip \
    lstrip rstrip capitalize casefold center count encode expandtabs find format_map index isalnum \
    isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle \
    isupper ljust maketrans partition removeprefix removesuffix rfind rindex rjust rpartition \
    rsplit splitlines swapcase title translate zfill";

pub(crate) fn call(text: &Text, method: &str, args: Args) -> Result<Value> {
    let made = |made: &str| Ok(Text::new(made).markup(text.is_markup).into());
    let parts = |parts: Vec<&str>| parts.into_iter().map(|part| text.part(part).into()).collect();
    // `Markup` escapes some arguments, and which ones changes with its version.
    let is_escaped = |argument: &Value| match argument {
        Value::Str(argument) => argument.peek().contains(['&', '<', '>', '\'', '"']),
        _ => false,
    };
    if text.is_markup
        && (method.starts_with("format")
            || (matches!(method, "replace" | "center" | "ljust" | "rjust")
                && args.positional.iter().skip(1).any(is_escaped))
            || (method == "replace" && args.positional.get(1).is_some_and(|it| it.text().is_err())))
    {
        return Err(unsupported("the `Markup` that a filter gave"));
    }
    match method {
        "lower" => args.none().and_then(|()| made(&text.read().to_lowercase())),
        "upper" => args.none().and_then(|()| made(&text.read().to_uppercase())),
        "capitalize" | "title" | "swapcase" | "casefold" => {
            args.none().and_then(|()| made(&unicode::change_case(text.read(), method)?))
        }
        _ if method.starts_with("is") => {
            args.none().and_then(|()| unicode::test(text.peek(), method)).map(Value::Bool)
        }
        "strip" | "lstrip" | "rstrip" => strip(text, method, args).map(Value::Str),
        "split" | "rsplit" => {
            let [separator, limit] = args.optional(["sep", "maxsplit"])?;
            let separator = separator.given().map(Value::read).transpose()?;
            let limit = limit.map_or(Ok(-1), |limit| limit.index())?;
            let limit = usize::try_from(limit).unwrap_or(usize::MAX).saturating_add(1);
            Ok(Value::list(parts(split(text.peek(), separator, limit, method == "rsplit")?)))
        }
        "splitlines" => {
            let [keep_ends] = args.optional(["keepends"])?;
            let keep_ends = keep_ends.map_or(Ok(0), |keep| keep.index())? != 0;
            Ok(Value::list(parts(lines(text.peek(), keep_ends)?)))
        }
        "partition" | "rpartition" => {
            let [separator] = args.required([""])?;
            let (whole, separator) = (text.peek(), non_empty(separator.read()?)?);
            let found = if method == "partition" {
                whole.split_once(separator)
            } else {
                whole.rsplit_once(separator)
            };
            Ok(Value::tuple(parts(match found {
                Some((before, after)) => vec![before, separator, after],
                None if method == "partition" => vec![whole, "", ""],
                None => vec!["", "", whole],
            })))
        }
        "removeprefix" | "removesuffix" => {
            let [affix] = args.required([""])?;
            let (whole, affix) = (text.peek(), affix.read()?);
            let rest = if method == "removeprefix" {
                whole.strip_prefix(affix)
            } else {
                whole.strip_suffix(affix)
            };
            Ok(text.part(rest.unwrap_or(whole)).into())
        }
        "replace" => {
            let ([old, new], [count]) = args.bind(["", ""], [""])?;
            made(&replace(text.read(), old.read()?, new.read()?, count.as_ref())?)
        }
        "join" => {
            let [items] = args.required([""])?;
            let piece = |item: Result<Value>| match text.is_markup {
                true => escape(&item?.to_text()?),
                false => item?.text().cloned(),
            };
            let pieces = items.iter()?.map(piece).collect::<Result<Vec<_>>>()?;
            Ok(join(text, &pieces)?.markup(text.is_markup).into())
        }
        "center" | "ljust" | "rjust" | "zfill" => made(&pad(text.read(), method, args)?),
        "expandtabs" => {
            let [width] = args.optional(["tabsize"])?;
            made(&expand_tabs(text.read(), width.map_or(Ok(8), |width| width.size())?)?)
        }
        "format" => format::braces(text, &args).map(Value::Str),
        "startswith" | "endswith" | "count" | "find" | "rfind" | "index" | "rindex" => {
            search(text.peek(), method, args)
        }
        _ => Err(unsupported("this method")),
    }
}

fn non_empty(separator: &str) -> Result<&str> {
    if separator.is_empty() { Err(invalid("the separator is empty")) } else { Ok(separator) }
}

fn strip(text: &Text, method: &str, args: Args) -> Result<Text> {
    let [chars] = args.optional([""])?;
    let chars = chars.given().map(Value::read).transpose()?;
    reserve(chars.map_or(0, str::len).saturating_mul(text.peek().len()) / 8)?;
    let is_stripped = |c| chars.map_or(is_space(c), |chars| chars.contains(c));
    let strip = |whole: &str| {
        let rest = if method == "rstrip" { whole } else { whole.trim_start_matches(is_stripped) };
        (if method == "lstrip" { rest } else { rest.trim_end_matches(is_stripped) }).to_owned()
    };
    let stripped = strip(text.peek());
    // Stripping a macro's output keeps its masked copy, unless that removes some of the minion's
    // text.
    let is_alike =
        |mixed: &str| mixed.len() - strip(mixed).len() == text.peek().len() - stripped.len();
    match text.mixed() {
        Some(mixed) if chars.is_none() && is_alike(mixed) => text.map(|whole| Ok(strip(whole))),
        _ => Ok(text.part(&stripped)),
    }
}

fn collect_parts<'t>(parts: impl Iterator<Item = &'t str>) -> Result<Vec<&'t str>> {
    parts.map(|part| reserve(2 * size_of::<Value>()).map(|()| part)).collect()
}

/// Into at most `limit` parts.
fn split<'t>(
    text: &'t str,
    separator: Option<&str>,
    limit: usize,
    from_end: bool,
) -> Result<Vec<&'t str>> {
    let (mut rest, mut count) = (text, 0);
    let words = std::iter::from_fn(|| {
        count += 1;
        let word;
        (word, rest) = if from_end {
            let text = rest.trim_end_matches(is_space);
            let found = text.rsplit_once(is_space).filter(|_| count < limit);
            found.map_or((text, ""), |(rest, word)| (word, rest))
        } else {
            let text = rest.trim_start_matches(is_space);
            text.split_once(is_space).filter(|_| count < limit).unwrap_or((text, ""))
        };
        Some(word).filter(|word| !word.is_empty())
    });
    let mut parts = match separator.map(non_empty).transpose()? {
        Some(separator) if from_end => collect_parts(text.rsplitn(limit, separator))?,
        Some(separator) => collect_parts(text.splitn(limit, separator))?,
        None => collect_parts(words)?,
    };
    if from_end {
        parts.reverse();
    }
    Ok(parts)
}

/// `splitlines`.
pub(crate) fn lines(mut text: &str, keep_ends: bool) -> Result<Vec<&str>> {
    collect_parts(std::iter::from_fn(|| {
        let (bare, ending) =
            text.split_at_checked(text.find(is_line_break).unwrap_or(text.len()))?;
        let end = if ending.starts_with("\r\n") {
            2
        } else {
            ending.chars().next().map_or(0, char::len_utf8)
        };
        let line;
        (line, text) = text.split_at_checked(bare.len() + end)?;
        (!line.is_empty()).then_some(if keep_ends { line } else { bare })
    }))
}

pub(crate) fn replace(text: &str, old: &str, new: &str, count: Option<&Value>) -> Result<String> {
    let count = usize::try_from(count.map_or(Ok(-1), Value::index)?).unwrap_or(usize::MAX);
    reserve_text(text.matches(old).take(count).count().saturating_mul(new.len()))?;
    Ok(text.replacen(old, new, count))
}

fn pad(text: &str, method: &str, args: Args) -> Result<String> {
    let ([width], [fill]) = args.bind([""], [""])?;
    let fill = match &fill {
        None => " ",
        Some(fill) if method != "zfill" && fill.text().is_ok() && fill.len()? == 1 => {
            fill.read()?
        }
        Some(_) => return Err(invalid("the fill must be one character")),
    };
    let (width, length) = (width.size()?, text.chars().count());
    let missing = width.saturating_sub(length);
    let left = match method {
        "zfill" => {
            let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
            return Ok(
                [text.strip_suffix(digits).unwrap_or(""), &repeat("0", missing)?, digits].concat()
            );
        }
        "ljust" => 0,
        "rjust" => missing,
        _ => missing / 2 + (missing & width & 1),
    };
    Ok(repeat(fill, left)? + text + &repeat(fill, missing - left)?)
}

fn expand_tabs(text: &str, width: usize) -> Result<String> {
    let (mut expanded, mut column) = (String::new(), 0_usize);
    for c in text.chars() {
        if c == '\t' {
            let spaces = column.checked_rem(width).map_or(0, |used| width - used);
            expanded.push_str(&repeat(" ", spaces)?);
            column += spaces;
        } else {
            expanded.push(c);
            column = if matches!(c, '\n' | '\r') { 0 } else { column + 1 };
        }
    }
    Ok(expanded)
}

/// The methods that look for text between two optional bounds.
fn search(text: &str, method: &str, args: Args) -> Result<Value> {
    let ([wanted], [start, end]) = args.bind([""], ["", ""])?;
    let length = text.chars().count() as i64;
    let bound = |bound: &Option<Value>, default| -> Result<usize> {
        let at = bound.given().map_or(Ok(default), Value::index)?;
        Ok(usize::try_from(if at < 0 { (at + length).max(0) } else { at }).unwrap_or(usize::MAX))
    };
    let (start, end) = (bound(&start, 0)?, bound(&end, length)?.min(length as usize));
    let within: Option<String> =
        (start <= end).then(|| text.chars().take(end).skip(start).collect());
    if method.ends_with("with") {
        for affix in if wanted.as_tuple().is_some() { wanted.to_vec()? } else { vec![wanted] } {
            let affix = affix.read()?;
            let fits = |text: &String| {
                if method == "startswith" { text.starts_with(affix) } else { text.ends_with(affix) }
            };
            if within.as_ref().is_some_and(fits) {
                return Ok(true.into());
            }
        }
        return Ok(false.into());
    }
    let wanted = wanted.read()?;
    if method == "count" {
        return Ok(within.map_or(0, |text| text.matches(wanted).count()).into());
    }
    let found = within.and_then(|text| {
        let at = if method.starts_with('r') { text.rfind(wanted) } else { text.find(wanted) };
        Some(start + text.get(..at?)?.chars().count())
    });
    match found {
        Some(at) => Ok(at.into()),
        None if method.ends_with("find") => Ok(Value::Int(-1)),
        None => Err(invalid("the text is not found")),
    }
}
