//! Parser events to a tree in which aliases share their nodes, so limits apply before expansion.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::YamlError;
use super::scalar::Type;

/// Several times the deepest real data, and shallow enough for every recursive reader.
const MAX_DEPTH: usize = 64;
/// What all aliases together may expand to: a few lines of them can otherwise mean gigabytes.
pub(super) const MAX_ALIAS_BYTES: usize = 64 << 20;
const NODE_BYTES: usize = size_of::<salt_proto::Value>();

pub(super) struct Node<'a> {
    pub(super) kind: Kind<'a>,
    pub(super) line: usize,
    /// Size and depth with all aliases expanded.
    bytes: usize,
    depth: usize,
}

pub(super) enum Kind<'a> {
    Scalar(Type, Cow<'a, str>),
    List(Vec<Rc<Node<'a>>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node<'a>>>),
}

/// The root of the only document, if there is one.
pub(super) fn parse(text: &str, max_alias_bytes: usize) -> Result<Option<Rc<Node<'_>>>, YamlError> {
    let last_line = text.rsplit(['\n', '\r']).next().unwrap_or_default();
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        alias_bytes: 0,
        max_alias_bytes,
        open_end: last_line.contains(|c| c != ' ').then(|| text.chars().count()),
    };
    let mut root = None;
    loop {
        match reader.event()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::DocumentStart(_), line) if root.is_some() => {
                return Err(YamlError::new(line, "a second document starts here"));
            }
            (Event::DocumentStart(_), _) => root = reader.node(0)?,
            _ => {}
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Node<'a>>>,
    alias_bytes: usize,
    max_alias_bytes: usize,
    /// Where the text ends, if its last line has no line end.
    open_end: Option<usize>,
}

impl<'a> Reader<'a> {
    fn event(&mut self) -> Result<(Event<'a>, usize), YamlError> {
        match self.parser.next_event().transpose().map_err(syntax_error)? {
            Some((mut event, span)) => {
                // YAML 1.2 supplies a block's missing last line end; Salt's parser does not.
                if let Event::Scalar(text, ScalarStyle::Literal | ScalarStyle::Folded, ..) =
                    &mut event
                    && self.open_end == Some(span.end.index())
                    && text.ends_with('\n')
                {
                    text.to_mut().pop();
                }
                Ok((event, span.start.line()))
            }
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// The next node, or `None` at the end of the enclosing one.
    fn node(&mut self, depth: usize) -> Result<Option<Rc<Node<'a>>>, YamlError> {
        let (event, line) = self.event()?;
        let unsupported_tag = || YamlError::new(line, "this tag is not supported");
        let (kind, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor, depth, line).map(Some),
            Event::Scalar(text, style, anchor, tag) => {
                let scalar_type = match tag.as_deref().map(tag_name).as_deref() {
                    None if style != ScalarStyle::Plain => Type::Text,
                    None | Some("!") => Type::of_plain(&text),
                    Some(name) => Type::of_tag(name).ok_or_else(unsupported_tag)?,
                };
                (Kind::Scalar(scalar_type, text), anchor)
            }
            Event::SequenceStart(anchor, tag) => match tag.as_deref().map(tag_name).as_deref() {
                None | Some("!" | "!!seq") => (Kind::List(self.children(depth, line)?), anchor),
                Some(_) => return Err(unsupported_tag()),
            },
            Event::MappingStart(anchor, tag) => match tag.as_deref().map(tag_name).as_deref() {
                None | Some("!" | "!!map") => (Kind::Map(self.children(depth, line)?), anchor),
                Some(_) => return Err(unsupported_tag()),
            },
            _ => return Ok(None),
        };
        let (bytes, depth) = match &kind {
            Kind::Scalar(_, text) => (text.len(), 0),
            Kind::List(nodes) | Kind::Map(nodes) => (
                nodes.iter().map(|node| node.bytes).sum(),
                nodes.iter().map(|node| node.depth).max().unwrap_or(0) + 1,
            ),
        };
        let node = Rc::new(Node { kind, line, bytes: bytes + NODE_BYTES, depth });
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn children(&mut self, depth: usize, line: usize) -> Result<Vec<Rc<Node<'a>>>, YamlError> {
        check_depth(depth + 1, line)?;
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn alias(
        &mut self,
        anchor: usize,
        depth: usize,
        line: usize,
    ) -> Result<Rc<Node<'a>>, YamlError> {
        let node = self.anchors.get(&anchor);
        let node = node.ok_or_else(|| YamlError::new(line, "an alias is inside its own anchor"))?;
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

fn tag_name(tag: &saphyr_parser::Tag) -> String {
    format!("{}{}", tag.handle, tag.suffix).replacen("tag:yaml.org,2002:", "!!", 1)
}

fn syntax_error(error: ScanError) -> YamlError {
    let cause = match error.info() {
        // The parser's one message that shows a piece of the text.
        info if info.starts_with("unexpected character") => {
            "a value that starts with %, @ or ` needs quotes"
        }
        "invalid indentation"
        | "invalid indentation in flow construct"
        | "invalid indentation in quoted scalar" => {
            "a quote or bracket is left open, or goes on in a line not indented past its key"
        }
        info => info,
    };
    YamlError::new(error.marker().line(), cause)
}
