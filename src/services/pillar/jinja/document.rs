//! Parsing what a template has printed.

use salt_proto::Value as Data;

use super::super::cache::Digest;
use super::super::error::{PillarErrorKind, Problem};
use super::super::renderer::Format;
use super::guard;
use super::text::Text;

/// The masked copy of a text, if that differs from it.
pub(super) fn masked_copy(text: &Text) -> Option<&str> {
    text.mixed().filter(|masked| *masked != text.peek())
}

/// Covers all that [`read_document`] depends on. `parser` names its function.
pub(super) fn digest_of(parser: &[u8], text: &str, masked: Option<&str>, format: Format) -> Digest {
    let flags = [format as u8, masked.is_some().into()];
    Digest::of(&[parser, &flags, text.as_bytes(), masked.unwrap_or_default().as_bytes()])
}

/// Parses text, unless a tainted part of it would be read as syntax.
pub(super) fn read_document(
    true_text: &str,
    masked: Option<&str>,
    format: Format,
    parse: fn(Format, &str, &str) -> Result<Data, Problem>,
) -> Result<Data, Problem> {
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
