//! Lists and dictionaries in YAML, laid out as libyaml lays them out for Salt.

use std::collections::{HashMap, HashSet};

use super::super::super::super::error::PillarErrorKind;
use super::super::super::error::{Result, unsupported};
use super::super::super::python::{Flavor, SeqKind, Value, repeat, sorted};
use super::super::super::runtime::step;
use super::super::super::text::{Builder, Text};
use super::scalar::{self, WIDTH, is_break};

const INDENT: usize = 2;
/// A longer key needs a `?` before it.
const MAX_SIMPLE_KEY_BYTES: usize = 128;

/// An item of a list, or an entry of a dictionary with its key.
type Entry = (Option<Value>, Value);

#[derive(Default)]
pub(super) struct Emitter {
    out: Builder,
    /// `None` has only the innermost collections on one line.
    flow: Option<bool>,
    column: usize,
    /// Whether the next word needs a space before it.
    follows_word: bool,
    /// Whether the line has more than indentation and the dashes of lists.
    has_content: bool,
    /// By address: the number of each collection that occurs twice, or else zero.
    anchors: HashMap<usize, usize>,
    anchor_count: usize,
    /// The anchors that have been written.
    written: HashSet<usize>,
}

/// Where a node is.
#[derive(Clone, Copy, Default)]
struct Position {
    /// The indentation of the collection around it.
    indent: Option<usize>,
    is_in_flow: bool,
    is_key: bool,
    is_under_key: bool,
}

impl Emitter {
    pub(super) fn document(value: &Value, flow: Option<bool>) -> Result<Text> {
        let mut emitter = Self { flow, ..Self::default() };
        emitter.find_anchors(value)?;
        emitter.node(value, Position::default())?;
        let text = emitter.out.finish();
        if text.peek().trim().len() != text.peek().len() {
            return Err(unsupported("text that starts or ends with an unusual space"));
        }
        Ok(text)
    }

    fn find_anchors(&mut self, value: &Value) -> Result<()> {
        step()?;
        let Some(entries) = entries(value)? else { return Ok(()) };
        let is_empty_tuple = entries.is_empty() && value.as_tuple().is_some();
        let Some(address) = value.address().filter(|_| !is_empty_tuple) else { return Ok(()) };
        match self.anchors.get_mut(&address) {
            Some(anchor @ 0) => {
                self.anchor_count += 1;
                *anchor = self.anchor_count;
            }
            Some(_) => {}
            None => {
                self.anchors.insert(address, 0);
                entries.iter().try_for_each(|(_, item)| self.find_anchors(item))?;
            }
        }
        Ok(())
    }

    /// Writes syntax that is attached to what came before.
    fn mark(&mut self, syntax: &str) -> Result<()> {
        (self.column, self.follows_word, self.has_content) =
            (self.column + syntax.len(), true, true);
        self.out.syntax(syntax)
    }

    fn word(&mut self, word: &str) -> Result<()> {
        self.mark(if self.follows_word { " " } else { "" })?;
        self.mark(word)
    }

    /// Goes to this column, on a new line unless the line is still free.
    fn indent(&mut self, indent: usize) -> Result<()> {
        if self.has_content || self.column > indent || (self.column == indent && self.follows_word)
        {
            self.out.syntax("\n")?;
            self.column = 0;
        }
        self.out.syntax(&repeat(" ", indent - self.column)?)?;
        (self.column, self.follows_word, self.has_content) = (indent, false, false);
        Ok(())
    }

    fn node(&mut self, value: &Value, position: Position) -> Result<()> {
        step()?;
        let Some(entries) = entries(value)? else { return self.scalar(value, position) };
        let anchor = value.address().and_then(|address| self.anchors.get(&address)).copied();
        if let Some(anchor @ 1..) = anchor {
            if !self.written.insert(anchor) {
                return self.word(&format!("*id{anchor:03}"));
            }
            self.word(&format!("&id{anchor:03}"))?;
        }
        let is_dict = matches!(value, Value::Dict(_));
        let is_innermost = || entries.iter().all(|(_, item)| item.address().is_none());
        if position.is_in_flow || entries.is_empty() || self.flow.unwrap_or_else(is_innermost) {
            return self.flow_collection(&entries, is_dict, position.indent.unwrap_or(0) + INDENT);
        }
        // A list under a key is not indented.
        let is_level = !is_dict && position.is_under_key;
        let indent =
            position.indent.map_or(0, |outer| if is_level { outer } else { outer + INDENT });
        let position =
            Position { indent: Some(indent), is_under_key: is_dict, ..Position::default() };
        for (key, item) in &entries {
            self.indent(indent)?;
            match key {
                Some(key) => self.key(key, position)?,
                None => self.word("-").map(|()| self.has_content = false)?,
            }
            self.node(item, position)?;
        }
        Ok(())
    }

    fn flow_collection(&mut self, entries: &[Entry], is_dict: bool, indent: usize) -> Result<()> {
        let position = Position { indent: Some(indent), is_in_flow: true, ..Position::default() };
        self.word(if is_dict { "{" } else { "[" })?;
        self.follows_word = false;
        for (index, (key, item)) in entries.iter().enumerate() {
            if index > 0 {
                self.mark(",")?;
            }
            if self.column > WIDTH {
                self.indent(indent)?;
            }
            key.iter().try_for_each(|key| self.key(key, position))?;
            self.node(item, position)?;
        }
        self.mark(if is_dict { "}" } else { "]" })
    }

    fn key(&mut self, key: &Value, position: Position) -> Result<()> {
        let is_long = |text: &str| text.len() > MAX_SIMPLE_KEY_BYTES || text.contains(is_break);
        if key.address().is_some() || key.text().is_ok_and(|text| is_long(text.peek())) {
            return Err(unsupported("a key that is long, has several lines or is a tuple"));
        }
        self.scalar(key, Position { is_key: true, ..position })?;
        self.mark(":")
    }

    fn scalar(&mut self, value: &Value, position: Position) -> Result<()> {
        let text = match (value.usable()?, scalar::other_than_string(value)) {
            (_, Some(word)) => return self.word(&word),
            (Value::Str(text), _) if !text.is_markup => text,
            // Salt writes `NULL` for these.
            (Value::Str(_), _) => return Err(unsupported("the `Markup` that a filter gave")),
            (Value::Object(object), _) => return Err(object.refuse("writing")),
            _ => return Err(unsupported(format!("writing {}", value.type_name()))),
        };
        self.word("")?;
        let quoting = scalar::quoting(text.peek(), position.is_in_flow);
        let indent = (!position.is_key).then(|| position.indent.unwrap_or(0) + INDENT);
        let spelled = scalar::spell(text.peek(), quoting, self.column, indent)?;
        self.column = match spelled.rsplit_once(is_break) {
            Some((_, last_line)) => last_line.chars().count(),
            None => self.column + spelled.chars().count(),
        };
        self.out.spelled(text, &spelled, quoting)
    }
}

/// The entries of a collection, in the order in which they are written.
fn entries(value: &Value) -> Result<Option<Vec<Entry>>> {
    let dict = match value {
        Value::Seq(seq) if matches!(seq.kind, SeqKind::List | SeqKind::Tuple) => {
            return Ok(Some(seq.to_vec()?.into_iter().map(|item| (None, item)).collect()));
        }
        Value::Dict(dict) => dict,
        _ => return Ok(None),
    };
    let entries = match sorted(dict.entries()?, false, |(key, _)| Ok(key.clone())) {
        Ok(entries) if dict.flavor != Flavor::Ordered => entries,
        // Keys of unlike types stay in their order.
        Err(error) if error.kind() != PillarErrorKind::Invalid => return Err(error),
        _ => dict.entries()?,
    };
    Ok(Some(entries.into_iter().map(|(key, item)| (Some(key), item)).collect()))
}
