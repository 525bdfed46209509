use serde::{Deserialize, Serialize};

use crate::target::TargetError;
use crate::{Target, Value};

/// Reads the `tgt` and `tgt_type` fields of a minion's request.
pub(super) fn target(tgt: &Value, tgt_type: Option<&str>) -> Result<Target, TargetError> {
    // From a command line, a target such as `1234` arrives as a number.
    let text = tgt.clone().decode::<String>().map(Value::String);
    Target::from_wire(text.as_ref().unwrap_or(tgt), tgt_type.unwrap_or("glob"), None)
}

/// One function's name, several with commas between them, or a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Functions {
    Joined(String),
    List(Vec<String>),
}

impl Functions {
    pub(super) fn names(&self) -> Box<dyn Iterator<Item = &str> + Send + '_> {
        match self {
            Self::Joined(names) => Box::new(names.split(',')),
            Self::List(names) => Box::new(names.iter().map(String::as_str)),
        }
    }
}
