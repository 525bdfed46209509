//! Any bytes are refused, ignored, or read as a notice that packs and reads back the same.
#![no_main]

use salt_proto::frame::notice::Notice;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(Some(notice)) = Notice::unpack(input) {
        let packed = notice.pack();
        assert!(Notice::is_notice(&packed));
        assert_eq!(Notice::unpack(&packed), Ok(Some(notice)));
    }
});
