//! Text for a terminal. Whatever a minion wrote is escaped, since a terminal obeys control characters.

use std::fmt::Write;
use std::io::{IsTerminal, stdout};

use console::{Alignment, measure_text_width, pad_str, style};
use indicatif::{ProgressBar, ProgressStyle};
use saltstack_sdk::Value;
use saltstack_sdk::proto::python::is_printable;

pub(super) fn is_terminal() -> bool {
    stdout().is_terminal()
}

/// A bar on standard error, if that is a terminal.
pub(super) fn progress(length: usize, unit: &str) -> ProgressBar {
    let template = format!("{{bar:30}} {{pos}} of {{len}} {unit}{{msg}} ({{elapsed}})");
    let style =
        ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(length as u64).with_style(style);
    if !bar.is_hidden() {
        bar.enable_steady_tick(std::time::Duration::from_millis(500));
    }
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}

pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c == '\t' || is_printable(c) {
            escaped.push(c)
        } else {
            escaped.extend(c.escape_default())
        }
    }
    escaped
}

/// Columns below a heading. The cells must have been escaped.
pub(super) fn table<const N: usize>(heading: [&str; N], rows: &[[String; N]]) -> String {
    let heading = heading.map(|title| style(title).bold().to_string());
    let rows = || [&heading].into_iter().chain(rows);
    let width = |column| {
        rows().filter_map(|row| row.get(column)).map(|cell: &String| measure_text_width(cell)).max()
    };
    let widths: [usize; N] = std::array::from_fn(|column: usize| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows().map(line).collect::<Vec<_>>().join("\n")
}

/// What follows a label and its colon: a plain value on the same line, and any other below it.
pub(super) fn nested(value: &Value) -> String {
    let mut text = String::new();
    write_nested(&mut text, value, 1);
    text
}

fn write_nested(out: &mut String, value: &Value, depth: usize) {
    let indent = "  ".repeat(depth);
    match value {
        Value::Map(map) if !map.is_empty() => {
            for (key, value) in map {
                let _ = write!(out, "\n{indent}{}:", escape(&key.to_python_text()));
                write_nested(out, value, depth + 1);
            }
        }
        Value::List(items) if !items.is_empty() => {
            for item in items {
                let _ = write!(out, "\n{indent}-");
                write_nested(out, item, depth + 1);
            }
        }
        Value::String(text) if text.contains('\n') => {
            text.lines().for_each(|line| _ = write!(out, "\n{indent}{}", escape(line)));
        }
        Value::String(text) if !text.is_empty() => _ = write!(out, " {}", escape(text)),
        other => _ = write!(out, " {other}"),
    }
}

#[cfg(test)]
mod tests {
    use saltstack_sdk::config::parse_yaml;

    use super::*;

    #[test]
    fn a_return_is_indented_and_cannot_drive_the_terminal() {
        let value = parse_yaml(r#"{"a\r": [1, {b: "\e[2J"}], c: "x\ny", d: {}}"#).unwrap();
        let expected =
            "\n  a\\r:\n    - 1\n    -\n      b: \\u{1b}[2J\n  c:\n    x\n    y\n  d: {}";
        assert_eq!(nested(&value), expected);
    }
}
