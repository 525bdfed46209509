//! One request in an outbox.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use salt_proto::commands::JobReturn;
use salt_proto::{Command, Jid, Layout, Map, Value};

use crate::minion::{CallError, Session};

#[derive(Clone)]
pub(in crate::minion) struct Message {
    pub(super) cmd: Arc<str>,
    pub(super) purpose: Purpose,
    /// The packed load, or `None` while it is only in the file.
    pub(super) load: Option<Bytes>,
    /// The length of the load.
    pub(super) size: usize,
    /// Where the message is stored, or is about to be.
    pub(super) file: Option<PathBuf>,
    /// Whether it is kept only in memory, because it is of no use after a restart.
    pub(super) is_transient: bool,
    /// Whether it only reports that the real return cannot be sent.
    pub(super) is_stand_in: bool,
}

#[derive(Clone)]
pub(super) enum Purpose {
    /// The return of one of this minion's jobs. Returns may overtake one another.
    Return { jid: Jid, fun: Value },
    /// Any other request, with the layout of its reply. Calls are delivered in order.
    Call(Layout),
}

impl Message {
    pub(super) fn new(cmd: &str, purpose: Purpose, load: Bytes) -> Self {
        let (cmd, size, load) = (cmd.into(), load.len(), Some(load));
        Self { cmd, purpose, load, size, file: None, is_transient: false, is_stand_in: false }
    }

    pub(in crate::minion) fn call<C: Command>(to: &Session, command: C) -> Result<Self, CallError> {
        Ok(Self::new(C::NAME, Purpose::Call(C::LAYOUT), to.pack(command)?))
    }

    pub(super) fn job_return(
        to: &Session,
        jid: &Jid,
        fun: &Value,
        fields: Map,
    ) -> Result<Self, CallError> {
        let load =
            to.pack_raw(JobReturn::NAME, fields.with("jid", jid).with("fun", fun.clone()).into())?;
        Ok(Self::new(JobReturn::NAME, Purpose::Return { jid: jid.clone(), fun: fun.clone() }, load))
    }

    pub(super) fn jid(&self) -> Option<&Jid> {
        match &self.purpose {
            Purpose::Return { jid, .. } => Some(jid),
            Purpose::Call(_) => None,
        }
    }

    pub(super) fn reply_layout(&self) -> Layout {
        match self.purpose {
            Purpose::Return { .. } => JobReturn::LAYOUT,
            Purpose::Call(layout) => layout,
        }
    }
}
