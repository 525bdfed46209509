//! X9.31 padding without a hash. The signature is the smaller of `s` and `n - s`.

use ctutils::CtEq;

/// `6B BB..BB BA message CC`, `len` bytes long.
pub(super) fn pad(message: &[u8], len: usize) -> Option<Vec<u8>> {
    let filler = vec![0xbb; len.checked_sub(message.len() + 3)?];
    Some([&[0x6b], filler.as_slice(), &[0xba], message, &[0xcc]].concat())
}

/// Whether the block that a signature opened to is the padded message, or its negation.
pub(super) fn holds(block: &[u8], message: &[u8], modulus: &[u8]) -> bool {
    pad(message, modulus.len())
        .is_some_and(|padded| (padded.ct_eq(block) | padded.ct_eq(&negate(block, modulus))).into())
}

/// `modulus - number`, for big-endian numbers of one length.
pub(super) fn negate(number: &[u8], modulus: &[u8]) -> Vec<u8> {
    let mut difference = modulus.to_vec();
    let mut borrow = false;
    for (digit, subtrahend) in difference.iter_mut().zip(number).rev() {
        (*digit, borrow) = digit.borrowing_sub(*subtrahend, borrow);
    }
    difference
}
