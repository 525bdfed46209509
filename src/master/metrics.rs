//! What a master measures. `docs/reference/metrics.md` lists the names.
//!
//! Without the feature `metrics`, all of this compiles to nothing.

use salt_transport::meter::count;
pub(crate) use salt_transport::meter::{Held, Stopwatch};

use super::SignInOutcome;

pub(crate) fn sign_in_answered(outcome: SignInOutcome, stopwatch: Stopwatch) {
    count("salt_master_sign_ins_total", &[("outcome", outcome.as_str())]);
    stopwatch.stop("salt_master_sign_in_seconds", &[]);
}

pub(crate) fn request_answered(command: &'static str, stopwatch: Stopwatch) {
    count("salt_master_requests_total", &[("command", command)]);
    stopwatch.stop("salt_master_request_seconds", &[("command", command)]);
}

pub(crate) fn request_failed() {
    count("salt_master_handler_failures_total", &[]);
}

pub(crate) fn request_repeated() {
    count("salt_master_repeats_total", &[]);
}

pub(crate) fn refused(reason: &'static str) {
    count("salt_master_refusals_total", &[("reason", reason)]);
}

pub(crate) fn request_in_flight() -> Held {
    Held::new("salt_master_requests_in_flight", &[], 1)
}

pub(crate) fn queued(queue: &'static str) -> Held {
    Held::new("salt_master_queued", &[("queue", queue)], 1)
}
