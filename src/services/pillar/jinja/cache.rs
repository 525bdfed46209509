//! Parsed templates, kept from one pillar to the next.

use std::sync::Arc;

use super::super::cache::Digest;
use super::super::syntax::Syntax;
use super::super::tree::Source;
use super::error::Result;
use super::runtime::{charge, metered};
use super::syntax::{Template, parse};
use crate::services::memo::Memo;

const MAX_BYTES: usize = 64 << 20;
/// About the memory of a template that is mostly tags, for each byte of its source.
const GROWTH: usize = 16;

/// The file's content and path, its first line, and the syntax in which it was read.
type Key = (Digest, String, usize, Syntax);

/// Each template has the fuel that parsing it took. That is charged on every use, so that whether a
/// pillar is within its limit does not depend on what is cached.
#[derive(Debug)]
pub(crate) struct TemplateCache(Memo<Key, (Arc<Template>, usize)>);

impl Default for TemplateCache {
    fn default() -> Self {
        Self(Memo::new(MAX_BYTES))
    }
}

impl TemplateCache {
    /// `text` is that of the source, without its `#jinja2:` line if `first_line` is 2.
    pub(super) fn parse(
        &self,
        source: &Source,
        text: &str,
        first_line: usize,
        syntax: &Syntax,
    ) -> Result<Arc<Template>> {
        let key = (source.content.digest, source.path.clone(), first_line, syntax.clone());
        if let Some((known, fuel)) = self.0.get(&key) {
            charge(fuel);
            return Ok(known);
        }
        let (template, fuel) = metered(|| parse(&source.path, text, first_line, syntax));
        let template = Arc::new(template?);
        self.0.insert(key, (Arc::clone(&template), fuel), text.len().saturating_mul(GROWTH));
        Ok(template)
    }
}
