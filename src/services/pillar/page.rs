//! What goes into rendering one file, and what comes out.

use std::borrow::Cow;
use std::sync::Arc;

use salt_proto::{Map, MinionId};

use super::cache::Digest;
#[cfg(feature = "jinja")]
pub(super) use super::jinja::Taint;
use super::renderer::Format;
use super::syntax::Syntax;
use super::tree::{Source, Tree};

/// What templates can know of the minion.
#[cfg_attr(not(feature = "jinja"), expect(dead_code, reason = "only templates read it"))]
pub(super) struct Facts {
    pub(super) id: MinionId,
    pub(super) grains: Arc<Map>,
    pub(super) saltenv: Option<String>,
    pub(super) pillarenv: Option<String>,
}

/// One file to render.
#[cfg_attr(not(feature = "jinja"), expect(dead_code, reason = "only templates read the rest"))]
pub(super) struct Page<'a> {
    pub(super) tree: &'a Arc<Tree>,
    pub(super) source: &'a Source,
    /// Empty for a top file.
    pub(super) sls: &'a str,
    /// The variables that an `include` gave it.
    pub(super) defaults: &'a Map,
    /// Whether those variables hold text from the minion.
    pub(super) taint: Taint,
}

/// A file's text as Jinja gets it.
pub(super) struct Script<'a> {
    pub(super) text: Cow<'a, str>,
    /// 2 if the `#jinja2:` line has been taken out.
    pub(super) first_line: usize,
    pub(super) syntax: Syntax,
}

/// A file once its template, if it has one, has run.
pub(super) struct Rendered {
    pub(super) text: Arc<str>,
    /// The text with the minion's special characters masked, if that is another.
    pub(super) masked: Option<String>,
    /// Whether it holds text from the minion.
    pub(super) taint: Taint,
    pub(super) format: Format,
    pub(super) was_template: bool,
    /// Covers all that its data depends on.
    pub(super) digest: Digest,
}

/// Without templates, nothing that a minion sends gets into a file.
#[cfg(not(feature = "jinja"))]
#[derive(Clone, Copy, Default)]
pub(super) struct Taint {}

#[cfg(not(feature = "jinja"))]
impl Taint {
    pub(super) fn and(self, _: Self) -> Self {
        self
    }
}
