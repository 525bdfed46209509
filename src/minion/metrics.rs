//! What a minion measures. `docs/reference/metrics.md` lists the names.
//!
//! Without the feature `metrics`, all of this compiles to nothing.

use salt_transport::meter::count;
pub(super) use salt_transport::meter::{Held, Stopwatch};

use super::{CallErrorKind, SignInErrorKind};

pub(super) fn signed_in(failure: Option<SignInErrorKind>) {
    let outcome = failure.map_or("accepted", |kind| match kind {
        SignInErrorKind::Unreachable => "unreachable",
        SignInErrorKind::Pending => "pending",
        SignInErrorKind::Rejected => "rejected",
        SignInErrorKind::Full => "full",
        SignInErrorKind::Untrusted => "untrusted",
        SignInErrorKind::Incompatible => "incompatible",
        SignInErrorKind::BadReply => "bad_reply",
        SignInErrorKind::Local => "local",
    });
    count("salt_minion_sign_ins_total", &[("outcome", outcome)]);
}

pub(super) fn attempt_ended(failure: Option<CallErrorKind>, stopwatch: Stopwatch) {
    count("salt_minion_attempts_total", &[("outcome", failure.map_or("answered", label))]);
    stopwatch.stop("salt_minion_attempt_seconds", &[]);
}

pub(super) fn linked() -> Held {
    Held::new("salt_minion_links", &[], 1)
}

pub(super) fn link_lost(_linked: Held) {
    count("salt_minion_links_lost_total", &[]);
}

pub(super) fn publish_dropped() {
    count("salt_minion_publishes_dropped_total", &[]);
}

pub(super) fn in_outbox(bytes: usize) -> [Held; 2] {
    [
        Held::new("salt_minion_outbox_messages", &[], 1),
        Held::new("salt_minion_outbox_bytes", &[], bytes),
    ]
}

pub(super) fn outbox_gave_up(reason: CallErrorKind) {
    count("salt_minion_outbox_lost_total", &[("reason", label(reason))]);
}

fn label(kind: CallErrorKind) -> &'static str {
    match kind {
        CallErrorKind::Unsendable => "unsendable",
        CallErrorKind::SignIn => "sign_in",
        CallErrorKind::Unreachable => "unreachable",
        CallErrorKind::NoReply => "no_reply",
        CallErrorKind::BadReply => "bad_reply",
        CallErrorKind::Failed => "failed",
        CallErrorKind::UnknownCommand => "unknown_command",
        CallErrorKind::UnexpectedReply => "unexpected_reply",
        CallErrorKind::Abandoned => "abandoned",
    }
}
