//! Declaring Salt's own commands, which all have the flat layout.

/// Implements [`Command`](crate::Command) for each line of `Type = "cmd" -> Reply;`. A line that
/// ends in `, read_only: true;` declares a command that changes nothing.
macro_rules! flat_commands {
    ($($command:ident = $name:literal -> $reply:ty $(, read_only: $read_only:literal)?;)*) => {$(
        impl $crate::Command for $command {
            const NAME: &'static str = $name;
            type Reply = $reply;
            const LAYOUT: $crate::Layout = $crate::Layout::Flat;
            $(const READ_ONLY: bool = $read_only;)?
        }
    )*};
}
pub(super) use flat_commands;
