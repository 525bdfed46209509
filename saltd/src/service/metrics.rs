//! The port for Prometheus.

use std::net::SocketAddr;

use metrics_exporter_prometheus::PrometheusBuilder;
use saltstack_sdk::Failure;

/// In seconds: from a small request to a slow pillar.
const BUCKETS: [f64; 11] = [0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0];

/// Serves on the present runtime, for as long as that runs.
pub(super) fn serve(address: SocketAddr) -> Result<(), Failure> {
    let installed =
        PrometheusBuilder::new().with_http_listener(address).set_buckets(&BUCKETS)?.install();
    Ok(installed.map_err(|error| format!("cannot serve metrics on {address}: {error}"))?)
}
