use salt_proto::MinionId;

/// Who a publish is for. Each minion is named once.
///
/// A link is *identified* by a hello on TCP, and by a proof on ZeroMQ and WebSocket. A link of
/// those two is *anonymous* while it has a subscription, and a relay's link is both.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Audience<'a> {
    /// Every subscriber.
    Everyone,
    /// The links of these minions, and the anonymous ones that may be theirs or a syndic's: all of
    /// them, unless `zmq_filtering` tells them apart.
    Minions(&'a [MinionId]),
    /// Only the links that are identified as these minions.
    Identified(&'a [MinionId]),
    /// Those, and every anonymous link. It is for a relay, which does not know whom else a publish
    /// is for.
    IdentifiedAndAnonymous(&'a [MinionId]),
}

impl<'a> Audience<'a> {
    /// The minions that it names, or `None` for everyone.
    pub fn minions(self) -> Option<&'a [MinionId]> {
        match self {
            Self::Everyone => None,
            Self::Minions(ids) | Self::Identified(ids) | Self::IdentifiedAndAnonymous(ids) => {
                Some(ids)
            }
        }
    }
}

pub(crate) type SubscriberId = u64;
