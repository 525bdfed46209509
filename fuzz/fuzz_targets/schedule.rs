//! Any entry of a schedule is refused, or is next due after now. The input is the entry as YAML.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(Ok(entry)) = str::from_utf8(input).map(saltstack_sdk::config::parse_yaml) {
        saltstack_sdk::minion::fuzz_schedule(&entry);
    }
});
