//! Who may run what: Salt's access rules, and the blacklist that overrules them.

mod acl;
mod blacklist;
mod rules;

pub(crate) use acl::Acl;
pub(crate) use blacklist::Blacklist;
pub(crate) use rules::{EXECUTOR_FIELDS, Fleet, Rules};
