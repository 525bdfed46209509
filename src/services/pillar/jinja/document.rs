//! Parsing what a template has printed.

use salt_proto::Value as Data;

use super::super::error::{PillarErrorKind, Problem};
use super::super::renderer::Format;
use super::guard;
use super::text::Text;

/// Parses text, unless a minion's words have become syntax among the author's.
pub(super) fn read_document(
    text: &Text,
    format: Format,
    parse: fn(Format, &str, &str) -> Result<Data, Problem>,
) -> Result<Data, Problem> {
    let (true_text, disarmed) = (text.peek(), text.mixed().filter(|it| *it != text.peek()));
    let data = parse(format, "", true_text);
    let Some(disarmed) = disarmed else { return data };
    let is_safe = match (&data, parse(format, "", disarmed)) {
        (Ok(data), Ok(copy)) => {
            guard::agrees(&copy, data) && copy.get(guard::DISARMED_INCLUDE).is_none()
        }
        // The fault is the author's.
        (Err(problem), Err(other)) => problem.kind == other.kind,
        _ => false,
    };
    if is_safe {
        return data;
    }
    let line = guard::first_disarmed_line(disarmed);
    let cause = format!(
        "near line {line}: a grain would be read as {format} syntax; pass it through `| json`"
    );
    Err(Problem::of_kind(PillarErrorKind::UnsafeGrain, "", cause))
}
