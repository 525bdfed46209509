//! Who may run what: Salt's access rules, and the blacklist that overrules them.
//!
//! The built-in services judge every job with these types, and so can a service of your own.
//!
//! ```
//! # use saltstack_sdk::{Arguments, Call, Map, access::Acl, config::Options};
//! let mut options = Options::default();
//! options.set("peer_run", Map::new().with("web.*", vec!["site.whoami"]));
//! let acl = Acl::for_minions(&options, "peer_run")?.unwrap_or_default();
//! let call = Call::new("site.whoami", Arguments::default());
//! assert!(acl.rules_of("web1").allow_anywhere(&call));
//! assert!(!acl.rules_of("db1").allow_anywhere(&call));
//! # Ok::<(), saltstack_sdk::config::ConfigError>(())
//! ```

mod acl;
mod blacklist;
mod rules;

pub use acl::Acl;
pub use blacklist::Blacklist;
pub use rules::{EXECUTOR_FIELDS, Fleet, Rules};
