//! Any bytes are refused or read as each of a cluster's records and files.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| saltstack_sdk::master::fuzz_cluster_records(input));
