//! What the executor reports: a length of four bytes, and then MessagePack.

use salt_proto::{Map, Value, msgpack};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::Failure;
use crate::minion::Context;
use crate::minion::jobs::Verbatim;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Report {
    /// The function exists, and is being called.
    Begun(()),
    /// An item of a function that is a generator.
    Progress(Value),
    /// A request that a stock minion would make for the function, such as one to its mine.
    Request {
        cmd: String,
        fields: Map,
    },
    Done(Done),
}

#[derive(Deserialize)]
pub(super) struct Done {
    value: Value,
    retcode: i64,
    outputter: Option<String>,
    /// Whether `value` is the text of an exception.
    has_raised: bool,
    /// What the function has asked the minion to read again.
    pub(super) refresh: Vec<Stale>,
    /// The events of Salt's scheduler that the function has not read, with their tags.
    pub(super) answers: Vec<(String, Map)>,
}

impl Done {
    pub(super) fn into_result(self, job: &Context) -> Result<Value, Failure> {
        job.set_retcode(self.retcode);
        if let Some(outputter) = self.outputter {
            job.set_outputter(outputter);
        }
        match self.has_raised {
            true => Err(Verbatim(self.value.to_python_text().into_owned()).into()),
            false => Ok(self.value),
        }
    }
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stale {
    Grains,
    Pillar,
    Options,
}

/// The next report, or `None` if the process has no more.
pub(super) async fn next(
    socket: &mut UnixStream,
    job: &Context,
) -> Result<Option<Report>, Failure> {
    let Ok(size) = socket.read_u32().await else { return Ok(None) };
    let (size, limit) = (size as usize, job.session().config().max_message_size);
    if size > limit {
        return Err(format!(
            "the function ran, but its result of {size} bytes is over max_message_size"
        )
        .into());
    }
    let mut packed = vec![0; size];
    if socket.read_exact(&mut packed).await.is_err() {
        return Ok(None);
    }
    let decode = move || Ok(Some(msgpack::unpack(&packed)?.decode()?));
    job.profile().pool().sized(size, decode).await
}
