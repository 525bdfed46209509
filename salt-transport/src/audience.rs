use salt_proto::MinionId;

/// Who a publish is for. Only TCP keeps it from others, since other subscribers are anonymous.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Audience<'a> {
    /// Every subscriber.
    Everyone,
    /// These minions, each named once, and ZeroMQ's syndics.
    Minions(&'a [MinionId]),
}

pub(crate) type SubscriberId = u64;
