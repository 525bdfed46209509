//! Parsing what a template has printed.

use salt_proto::Value as Data;

use super::super::error::{PillarErrorKind, Problem};
use super::super::renderer::Format;
use super::guard;
use super::text::Text;

/// Parses text, unless a tainted part of it would be read as syntax.
pub(super) fn read_document(
    text: &Text,
    format: Format,
    parse: fn(Format, &str, &str) -> Result<Data, Problem>,
) -> Result<Data, Problem> {
    let (true_text, masked) = (text.peek(), text.mixed().filter(|it| *it != text.peek()));
    let data = parse(format, "", true_text);
    let Some(masked) = masked else { return data };
    let is_safe = match (&data, parse(format, "", masked)) {
        (Ok(data), Ok(copy)) => {
            guard::agrees(&copy, data) && copy.get(guard::MASKED_INCLUDE).is_none()
        }
        // It fails without the minion's characters too, so the template is at fault.
        (Err(problem), Err(other)) => problem.kind == other.kind,
        _ => false,
    };
    if is_safe {
        return data;
    }
    let line = guard::first_masked_line(masked);
    let cause = format!(
        "near line {line}: a grain would be read as {format} syntax; pass it through `| json`"
    );
    Err(Problem::of_kind(PillarErrorKind::UnsafeGrain, "", cause))
}
