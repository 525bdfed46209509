//! Declaring a setting's type, default and option in one place.

/// Declares a struct whose fields are written as `name: Type = default => reader`.
///
/// Without a default, a field has that of its type. A reader, from [`read`](super::load::read),
/// converts the option of the same name. A field without one is loaded by code of its own.
///
/// The struct gets `defaults`, which takes the parameters in brackets, and `read_fields`.
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident($($parameter:ident: $parameter_type:ty),*) {$(
            $(#[doc = $doc:literal])* $(#[cfg($condition:meta)])?
            $visibility:vis $field:ident: $type:ty $(= $default:expr)? $(=> $reader:expr)?,
        )*}
    ) => {
        $(#[$attribute])*
        pub struct $name {
            $($(#[doc = $doc])* $(#[cfg($condition)])? $visibility $field: $type,)*
        }

        impl $name {
            fn defaults($($parameter: $parameter_type),*) -> Self {
                Self { $($(#[cfg($condition)])? $field: settings!(@default $($default)?),)* }
            }

            /// Overwrites each field that has a reader and whose option is set.
            pub(super) fn read_fields(&mut self, options: &Options, faults: &mut Faults) {
                $($(if let Some(Some(value)) = faults.note(options.read(stringify!($field), $reader)) {
                    self.$field = value;
                })?)*
            }
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}
