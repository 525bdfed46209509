//! From a configuration folder to typed settings.

/// Overwrites each field whose option is set, with what its reader in [`read`] makes of the value.
macro_rules! fill {
    ($config:ident from $options:ident, $faults:ident { $($field:ident: $reader:expr,)* }) => {$(
        if let Some(Some(value)) = $faults.note($options.read(stringify!($field), $reader)) {
            $config.$field = value;
        }
    )*};
}

mod cluster;
mod files;
mod host_name;
mod identity;
mod location;
mod master;
mod minion;
mod paths;
mod read;
mod section;
mod syndic;

pub(crate) use files::expand_wildcards;
