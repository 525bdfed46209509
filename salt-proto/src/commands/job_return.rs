use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Ack;
use crate::{Command, Jid, Layout, Map, Value};

/// What a minion made of a job.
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

    /// The function's name, if the job had just one.
    pub fn function(&self) -> Option<&str> {
        self.fields.get("fun")?.as_str()
    }

    /// Whether it is from a scheduled job with `return_job: nocache`. All of those have the jid
    /// `nocache`, so none repeats another. A master announces them and does not store them.
    pub fn is_uncached(&self) -> bool {
        self.jid == "nocache"
    }

    /// Zero for success. For several functions, the first code that is not zero.
    pub fn retcode(&self) -> i64 {
        self.per_function("retcode").filter_map(Value::as_i64).find(|code| *code != 0).unwrap_or(0)
    }

    /// Whether every function ran and reported success.
    pub fn is_success(&self) -> bool {
        self.retcode() == 0
            && self.per_function("success").all(|flag| flag.as_bool() != Some(false))
    }

    fn per_function(&self, field: &str) -> impl Iterator<Item = &Value> {
        let field = self.fields.get(field);
        let by_name = field.and_then(Value::as_map).into_iter().flat_map(Map::iter);
        let in_order = field.and_then(Value::as_list).into_iter().flatten();
        field.into_iter().chain(by_name.map(|(_, value)| value)).chain(in_order)
    }
}

impl Command for JobReturn {
    const NAME: &'static str = "_return";
    type Reply = Ack;
    const LAYOUT: Layout = Layout::Flat;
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
