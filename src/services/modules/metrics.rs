//! What the service measures. `docs/reference/metrics.md` lists the names.

use salt_transport::meter::{Held, count};

pub(super) fn pillar_compiled(path: &'static str) {
    count("salt_master_pillars_total", &[("path", path)]);
}

pub(super) fn helper_running(pool: &'static str) -> Held {
    Held::new("salt_master_helpers", &[("pool", pool)], 1)
}

pub(super) fn helper_lost(pool: &'static str, reason: &'static str) {
    count("salt_master_helpers_lost_total", &[("pool", pool), ("reason", reason)]);
}
