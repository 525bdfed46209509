//! Any text is read or refused, as a YAML document and as a command-line argument. A refusal is
//! safe to log.
#![no_main]

use saltstack_sdk::config::{parse_arguments, parse_yaml};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Err(error) = parse_yaml(text) {
        assert!(!error.to_string().contains(char::is_control));
    }
    let arguments = parse_arguments([text], &[]);
    assert!(arguments.positional.len() + arguments.keywords.len() <= 1);
});
