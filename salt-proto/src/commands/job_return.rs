use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Ack;
use super::flat::flat_commands;
use crate::{Jid, Map, StateReport, Value, ValueError};

/// A minion's result for a job.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JobReturn {
    /// The job. `salt-call` sends `req`, and leaves it to the master to give the job an id.
    pub jid: Jid,
    /// The function's result: Salt's `return`. For several functions, a map by function.
    pub value: Value,
    /// Every other field as it travels: `fun`, `fun_args`, `retcode`, `success`, `user`, `out`…
    pub fields: Map,
}

impl JobReturn {
    /// A return with no further fields.
    pub fn new(jid: Jid, value: impl Into<Value>) -> Self {
        Self { jid, value: value.into(), fields: Map::new() }
    }

    /// Reads the value as the result of `state.apply` or one of its relatives.
    pub fn states(&self) -> Result<StateReport, ValueError> {
        StateReport::from_value(&self.value)
    }
}

/// The methods that read only `jid` and `fields`, which a return has whether or not it is packed.
macro_rules! outcome_methods {
    ($name:ident) => {
        impl $name {
            /// The function's name, if the job had just one.
            pub fn function(&self) -> Option<&str> {
                self.fields.get("fun")?.as_str()
            }

            /// Whether it is from a scheduled job with `return_job: nocache`. All of those have the
            /// jid `nocache`, so none repeats another. A master announces them and does not store
            /// them.
            pub fn is_uncached(&self) -> bool {
                self.jid == "nocache"
            }

            /// Zero for success. For several functions, the first code that is not zero.
            pub fn retcode(&self) -> i64 {
                let mut codes = self.per_function("retcode").into_iter().filter_map(Value::as_i64);
                codes.find(|code| *code != 0).unwrap_or(0)
            }

            /// Whether every function ran and reported success.
            pub fn is_success(&self) -> bool {
                self.retcode() == 0 && !self.per_function("success").contains(&&Value::Bool(false))
            }

            /// A job of several functions has a value for each, in a list or a map.
            fn per_function(&self, field: &str) -> Vec<&Value> {
                match self.fields.get(field) {
                    None => Vec::new(),
                    Some(Value::List(in_order)) => in_order.iter().collect(),
                    Some(Value::Map(by_name)) => by_name.iter().map(|(_, value)| value).collect(),
                    Some(only) => vec![only],
                }
            }
        }
    };
}
pub(super) use outcome_methods;

outcome_methods!(JobReturn);

flat_commands! {
    JobReturn = "_return" -> Ack;
}

impl Serialize for JobReturn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (jid_key, jid, return_key) = ("jid".into(), (&self.jid).into(), "return".into());
        let own = [(&jid_key, &jid), (&return_key, &self.value)];
        serializer.collect_map(self.fields.iter().chain(own))
    }
}

impl<'de> Deserialize<'de> for JobReturn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = Map::deserialize(deserializer)?;
        let mut take = |name| fields.remove(name).ok_or_else(|| de::Error::missing_field(name));
        let (jid, value) = (take("jid")?, take("return")?);
        Ok(Self { jid: jid.decode().map_err(de::Error::custom)?, value, fields })
    }
}
