//! Salt's defaults, for the functions that read any option by its name.

use std::collections::HashMap;

use salt_proto::Value;

use crate::yaml::parse_yaml;

/// What is known of an option that Salt always has.
#[derive(Clone)]
pub(crate) enum Known {
    Default(Value),
    OnlyIfSet,
    Never,
}

impl Known {
    /// Reads a table with the sections `defaults`, `varying` and `rewritten`.
    pub(crate) fn table(yaml: &str) -> HashMap<String, Self> {
        let table = parse_yaml(yaml).unwrap_or_default();
        let groups = table.get("defaults").and_then(Value::as_list).unwrap_or_default();
        let defaults = groups.iter().filter_map(|group| {
            let [default, names] = group.as_list()? else { return None };
            Some((Self::Default(default.clone()), Some(names)))
        });
        let others =
            [(Self::OnlyIfSet, table.get("varying")), (Self::Never, table.get("rewritten"))];
        let mut options = HashMap::new();
        for (known, names) in defaults.chain(others) {
            let names = names.and_then(Value::as_str).unwrap_or_default().split(' ');
            options.extend(names.map(|name| (name.to_owned(), known.clone())));
        }
        options
    }
}
