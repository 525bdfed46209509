//! Turns the tree into a [`Value`]. It resolves merge keys and, as Salt does, refuses repeated
//! keys.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use salt_proto::{Map, Value};

use super::YamlError;
use super::merge::identity;
use super::scalar::Type;
use super::tree::{Kind, Node};

type Pair<'a> = (&'a Node, &'a Node);

/// Makes the final value of a number that is not a key, given its text.
pub(super) type Number = fn(Value, &str) -> Value;

pub(super) fn value(node: &Node, number: Number) -> Result<Value, YamlError> {
    match &node.kind {
        Kind::Scalar(scalar_type, text) => {
            let value = scalar_type.parse(text, node.line)?;
            // A tagged number such as `!!float 1` would be read differently from its text alone.
            let is_number = matches!(scalar_type, Type::Int | Type::Float);
            let is_plain_number = is_number && Type::of_plain(text) == *scalar_type;
            Ok(if is_plain_number { number(value, text) } else { value })
        }
        Kind::List(items) => items.iter().map(|item| value(item, number)).collect(),
        Kind::Map(nodes) => map(nodes, number).map(Value::Map),
    }
}

fn map(nodes: &[Rc<Node>], number: Number) -> Result<Map, YamlError> {
    let mut first_lines = HashMap::new();
    let entries = pairs(nodes)?.into_iter().map(|(key_node, value_node)| {
        let key = match &key_node.kind {
            Kind::Scalar(Type::Equals, _) => "=".into(),
            Kind::Scalar(scalar_type, text) => scalar_type.parse(text, key_node.line)?,
            _ => {
                let cause = "a list or a map cannot be a key (an unrendered {{ template }}?)";
                return Err(YamlError::new(key_node.line, cause));
            }
        };
        if let Some(first) = first_lines.insert(identity(&key), key_node.line) {
            let cause = format!("this key conflicts with the one on line {first}");
            return Err(YamlError::new(key_node.line, cause));
        }
        Ok((key, value(value_node, number)?))
    });
    entries.collect()
}

/// A map's entries with `<<` resolved. Its own keys win; unlike in plain YAML, two merged maps
/// that share another key conflict.
fn pairs(nodes: &[Rc<Node>]) -> Result<Vec<Pair<'_>>, YamlError> {
    let (mut merged, mut own) = (Vec::new(), Vec::new());
    for [key, value] in nodes.as_chunks().0 {
        if !matches!(key.kind, Kind::Scalar(Type::Merge, _)) {
            own.push((&**key, &**value));
            continue;
        }
        let sources = match &value.kind {
            Kind::List(items) => items.as_slice(),
            _ => std::slice::from_ref(value),
        };
        for source in sources.iter().rev() {
            let Kind::Map(nodes) = &source.kind else {
                return Err(YamlError::new(key.line, "a merge key takes a map or a list of maps"));
            };
            merged.extend(pairs(nodes)?);
        }
    }
    if merged.is_empty() {
        return Ok(own);
    }
    let own_keys: HashSet<_> = own.iter().map(|(key, _)| spelling(key)).collect();
    merged.retain(|(key, _)| !own_keys.contains(&spelling(key)));
    merged.extend(own);
    Ok(merged)
}

fn spelling(key: &Node) -> Option<&str> {
    match &key.kind {
        Kind::Scalar(_, text) => Some(text),
        _ => None,
    }
}
