//! The cost of each layer. `cargo bench --bench sdk`

#![allow(missing_docs, clippy::indexing_slicing, clippy::unwrap_used)]

mod crypto;
mod links;
mod proto;

criterion::criterion_group!(
    benches,
    proto::msgpack,
    proto::frames,
    proto::targets,
    crypto::crypticle,
    crypto::rsa,
    crypto::sign_in,
    links::round_trip,
    links::fan_out,
);
criterion::criterion_main!(benches);
