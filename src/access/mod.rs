//! Who may run what: Salt's access rules, and the blacklist that overrules them.

pub(crate) mod blacklist;
pub(crate) mod rules;
