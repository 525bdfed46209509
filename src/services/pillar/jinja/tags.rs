//! Salt's own tags, spelt in Jinja that the engine knows. Line numbers stay as they were.

use super::mutable::{SETTLE, THAW};

/// Rewrites `import_yaml`, `load_yaml` and their kin, and makes literal lists and maps changeable.
pub(super) fn rewrite(source: &str) -> String {
    let (mut rewritten, mut rest, mut is_raw) = (String::new(), source, false);
    while let Some(start) = rest.find('{') {
        let (before, from_brace) = rest.split_at(start);
        let length = match from_brace.as_bytes().get(1) {
            Some(b'%') if is_raw => raw_end(from_brace),
            _ if is_raw => None,
            Some(b'%') => tag_length(from_brace, "%}"),
            Some(b'{') => tag_length(from_brace, "}}"),
            Some(b'#') => from_brace.find("#}").map(|end| end + 2),
            _ => None,
        };
        let (tag, after) = from_brace.split_at(length.unwrap_or(1));
        rewritten.push_str(before);
        match Statement::new(tag) {
            Some(statement) => {
                is_raw = statement.keyword == "raw";
                rewritten.push_str(statement.rewrite().as_deref().unwrap_or(tag));
            }
            None => rewritten.push_str(tag),
        }
        rest = after;
    }
    rewritten + rest
}

fn raw_end(text: &str) -> Option<usize> {
    let is_end = text.get(2..)?.trim_start_matches(['-', '+']).trim_start().starts_with("endraw");
    is_end.then(|| tag_length(text, "%}"))?
}

/// The length up to and with the first `end` that is outside strings and braces.
fn tag_length(text: &str, end: &str) -> Option<usize> {
    let (mut quote, mut is_escaped, mut depth) = (None, false, 0_usize);
    for (offset, c) in text.char_indices().skip(2) {
        match (quote, c) {
            _ if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|open| *open != c),
            (None, _) if depth == 0 && text.get(offset..)?.starts_with(end) => {
                return Some(offset + 2);
            }
            (None, '"' | '\'') => quote = Some(c),
            (None, '{') => depth += 1,
            (None, '}') => depth = depth.saturating_sub(1),
            (None, _) => {}
        }
    }
    None
}

struct Statement<'a> {
    /// `{%` and what follows up to the keyword.
    open: &'a str,
    keyword: &'a str,
    rest: &'a str,
    /// `%}`, with its sign if it has one.
    close: &'a str,
}

impl<'a> Statement<'a> {
    fn new(tag: &'a str) -> Option<Self> {
        let words = tag.strip_prefix("{%")?.trim_start_matches(['-', '+']).trim_start();
        let (open, _) = tag.split_at(tag.len() - words.len());
        let (words, close) =
            words.split_at(words.strip_suffix("%}")?.trim_end_matches(['-', '+']).len());
        let (keyword, rest) =
            words.split_at(words.find(|c: char| !is_name(c)).unwrap_or(words.len()));
        Some(Self { open, keyword, rest, close })
    }

    fn rewrite(&self) -> Option<String> {
        let Self { open, keyword, rest, close } = self;
        match keyword.split_once('_') {
            Some(("import", format @ ("yaml" | "json" | "text"))) => {
                let name = target(rest)?;
                Some(format!(
                    "{open}import{rest} %}}{{% set {name} = {name} | load_{format} {close}"
                ))
            }
            Some(("load", "yaml" | "json" | "text")) => {
                let (name, lines) = (target(rest)?, "\n".repeat(rest.matches('\n').count()));
                Some(format!("{open}set {name} | {keyword}{lines} {close}"))
            }
            _ if *keyword == "endload" => Some(format!("{open}endset{rest}{close}")),
            _ if *keyword == "set" => {
                let (name, value) = rest.split_once('=')?;
                let is_literal = value.trim_start().starts_with(['[', '{']);
                let filter = if is_literal { THAW } else { SETTLE };
                let is_one_name = name.trim().chars().all(|c| is_name(c) || c == '.');
                is_one_name.then(|| format!("{open}set{name}= ({value}) | {filter} {close}"))
            }
            _ => None,
        }
    }
}

fn is_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The name after the last `as`.
fn target(words: &str) -> Option<&str> {
    let words: Vec<_> = words.split_whitespace().collect();
    words.get(words.iter().rposition(|word| *word == "as")? + 1).copied()
}
