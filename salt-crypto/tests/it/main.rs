//! Tests of the public API, against itself, recorded stock Salt and running stock Salt.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod crypticle;
mod fixture;
mod keys;
mod pillar;
mod publish;
mod recorded;
mod request;
mod sign_in_master;
mod sign_in_minion;
mod stock;
