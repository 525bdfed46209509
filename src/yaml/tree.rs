//! Builds a tree from the parser's events. Aliases share their nodes, so that limits can be applied
//! before anything is expanded.

use std::collections::HashMap;
use std::rc::Rc;

use libyaml_safer::{EventData, ScalarStyle};

use super::YamlError;
use super::scalar::Type;
use super::syntax::{Events, Source};

/// Several times the deepest real data, and shallow enough for every recursive reader.
const MAX_DEPTH: usize = 64;
/// What all aliases together may expand to: a few lines of them can otherwise mean gigabytes.
pub(super) const MAX_ALIAS_BYTES: usize = 64 << 20;
const NODE_BYTES: usize = size_of::<salt_proto::Value>();

/// The tags that Salt has and [`Value`](salt_proto::Value) cannot hold.
const PYTHON_ONLY_TAGS: [&str; 3] = ["!!set", "!!omap", "!!pairs"];

pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) line: usize,
    /// Size and depth with all aliases expanded.
    bytes: usize,
    depth: usize,
}

pub(super) enum Kind {
    Scalar(Type, String),
    List(Vec<Rc<Node>>),
    /// Keys and values, alternating.
    Map(Vec<Rc<Node>>),
}

/// The root of the only document, if there is one.
pub(super) fn parse(text: &str, max_alias_bytes: usize) -> Result<Option<Rc<Node>>, YamlError> {
    let source = Source::new(text);
    let events = source.events();
    let mut reader = Reader { events, anchors: HashMap::new(), alias_bytes: 0, max_alias_bytes };
    let mut root = None;
    loop {
        match reader.events.next()? {
            (EventData::StreamEnd, _) => return Ok(root),
            (EventData::DocumentStart { .. }, line) if root.is_some() => {
                return Err(YamlError::new(line, "a second document starts here"));
            }
            (EventData::DocumentStart { .. }, _) => root = reader.node(0)?,
            _ => {}
        }
    }
}

struct Reader<'a> {
    events: Events<'a>,
    /// `None` while the anchor's node is being read.
    anchors: HashMap<String, Option<Rc<Node>>>,
    alias_bytes: usize,
    max_alias_bytes: usize,
}

impl Reader<'_> {
    /// The next node, or `None` at the end of the enclosing one.
    fn node(&mut self, depth: usize) -> Result<Option<Rc<Node>>, YamlError> {
        let (event, line) = self.events.next()?;
        let (anchor, tag) = match &event {
            EventData::Alias { anchor } => return self.alias(anchor, depth, line).map(Some),
            EventData::Scalar { anchor, tag, .. }
            | EventData::SequenceStart { anchor, tag, .. }
            | EventData::MappingStart { anchor, tag, .. } => (
                anchor.clone(),
                tag.as_ref().map(|tag| tag.replacen("tag:yaml.org,2002:", "!!", 1)),
            ),
            _ => return Ok(None),
        };
        if let Some(anchor) = &anchor
            && self.anchors.insert(anchor.clone(), None).is_some()
        {
            return Err(YamlError::new(line, "an earlier anchor has the same name"));
        }
        let kind = match (event, tag.as_deref()) {
            (EventData::Scalar { value, style, .. }, tag) => {
                let scalar_type = match tag {
                    None if style != ScalarStyle::Plain => Type::Text,
                    Some("!") if value.is_empty() && style == ScalarStyle::Plain => Type::Text,
                    None | Some("!") => Type::of_plain(&value),
                    Some(tag) => Type::of_tag(tag).ok_or_else(|| refuse_tag(tag, line))?,
                };
                Kind::Scalar(scalar_type, value)
            }
            (EventData::SequenceStart { .. }, None | Some("!" | "!!seq")) => {
                Kind::List(self.children(depth, line)?)
            }
            (EventData::MappingStart { .. }, None | Some("!" | "!!map")) => {
                Kind::Map(self.children(depth, line)?)
            }
            (_, tag) => return Err(refuse_tag(tag.unwrap_or_default(), line)),
        };
        let (bytes, depth) = match &kind {
            Kind::Scalar(_, text) => (text.len(), 0),
            Kind::List(nodes) | Kind::Map(nodes) => (
                nodes.iter().map(|node| node.bytes).sum(),
                nodes.iter().map(|node| node.depth).max().unwrap_or(0) + 1,
            ),
        };
        let node = Rc::new(Node { kind, line, bytes: bytes + NODE_BYTES, depth });
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, Some(node.clone()));
        }
        Ok(Some(node))
    }

    fn children(&mut self, depth: usize, line: usize) -> Result<Vec<Rc<Node>>, YamlError> {
        check_depth(depth + 1, line)?;
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn alias(&mut self, anchor: &str, depth: usize, line: usize) -> Result<Rc<Node>, YamlError> {
        let node = match self.anchors.get(anchor) {
            Some(Some(node)) => node,
            Some(None) => {
                return Err(YamlError::unsupported(line, "an alias is inside its own anchor"));
            }
            None => {
                let cause = "no anchor has this alias's name; quote text that starts with *";
                return Err(YamlError::new(line, cause));
            }
        };
        check_depth(depth + node.depth, line)?;
        self.alias_bytes += node.bytes;
        if self.alias_bytes > self.max_alias_bytes {
            let cause = format!("aliases expand to more than {} MiB", self.max_alias_bytes >> 20);
            return Err(YamlError::new(line, cause));
        }
        Ok(node.clone())
    }
}

fn check_depth(depth: usize, line: usize) -> Result<(), YamlError> {
    match depth {
        ..=MAX_DEPTH => Ok(()),
        _ => Err(YamlError::new(line, format!("nested more than {MAX_DEPTH} levels deep"))),
    }
}

fn refuse_tag(tag: &str, line: usize) -> YamlError {
    match PYTHON_ONLY_TAGS.contains(&tag) {
        true => YamlError::unsupported(line, format!("the tag {tag} is not supported")),
        false => YamlError::new(line, "this tag cannot stand here; quote text that starts with !"),
    }
}
