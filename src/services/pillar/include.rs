//! The `include` list of an SLS file.

use salt_proto::{Map, Value};

use super::error::Problem;
use super::tree::{Source, Tree};

/// Several times the longest real chain of includes, and of the steps in an include's `key`.
pub(super) const MAX_NESTING: usize = 32;

/// One item of an `include` list.
pub(super) struct Include<'a> {
    pub(super) name: &'a str,
    key: Option<&'a str>,
    pub(super) defaults: Option<Map>,
}

impl<'a> Include<'a> {
    pub(super) fn new(item: &'a Value) -> Option<Self> {
        if let Some(name) = item.as_str() {
            return Some(Self { name, key: None, defaults: None });
        }
        let (name, options) = item.as_map()?.iter().next()?;
        let options = options.as_map()?;
        let given = |option| options.get(option).filter(|value| !value.is_nil());
        let key = given("key").map_or(Some(""), Value::as_str)?;
        let defaults = given("defaults").map_or(Some(Map::new()), |map| map.as_map().cloned())?;
        (key.split(':').count() <= MAX_NESTING).then_some(Self {
            name: name.as_str()?,
            key: Some(key).filter(|key| !key.is_empty()),
            defaults: Some(defaults),
        })
    }

    /// The SLS names that this item includes. As in Salt, a relative name also includes what it
    /// would match as an absolute one.
    pub(super) fn names(
        &self,
        tree: &Tree,
        parent: &str,
        source: &Source,
    ) -> Result<Vec<String>, Problem> {
        let package = match source.path.ends_with("/init.sls") {
            true => Some(parent),
            false => parent.rsplit_once('.').map(|(package, _)| package),
        };
        let full_name = match (self.name.strip_prefix('.'), package) {
            (Some(name), Some(package)) => format!("{package}.{name}"),
            (Some(name), None) => name.to_owned(),
            (None, _) => self.name.to_owned(),
        };
        let mut names = tree.matching(&self.name.trim_start_matches('.').replace('/', "."))?;
        names.extend(tree.matching(&full_name)?);
        Ok(or_itself(names, &full_name))
    }

    pub(super) fn nest(&self, data: Map) -> Map {
        let steps = self.key.into_iter().flat_map(|key| key.rsplit(':'));
        steps.fold(data, |inner, step| Map::new().with(step, inner))
    }
}

pub(super) fn malformed_include(source: &Source) -> Problem {
    Problem::new(&source.path, "`include` is not a well-formed list of SLS names")
}

/// A pattern that matches nothing is reported as a missing file.
pub(super) fn or_itself(matches: Vec<String>, pattern: &str) -> Vec<String> {
    if matches.is_empty() { vec![pattern.to_owned()] } else { matches }
}
