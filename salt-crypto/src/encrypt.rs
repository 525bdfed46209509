//! Encrypting crypticles in place, alone or several side by side.
//!
//! CBC and SHA-256 each wait on their own last result, so one message leaves most of a processor's
//! units idle. Its MAC fills some of them if it runs one stride behind, and other messages the rest.

use aes::Aes192Enc;
use cbc::cipher::consts::U16;
use cbc::cipher::{BlockModeEncBackend, BlockModeEncClosure, BlockModeEncrypt, BlockSizeUser};
use hmac::{Hmac, Mac};
use sha2::Sha256;

pub(crate) const BLOCK: usize = 16;
pub(crate) const MAC_LEN: usize = 32;
/// The cipher's blocks in one block of SHA-256.
const STRIDE: usize = 4;
/// More messages at once than this gain nothing.
pub(crate) const MAX_LANES: usize = 4;

type Block = [u8; BLOCK];

/// A crypticle with its IV, its padded plaintext and capacity for its MAC.
pub(crate) struct Plaintext {
    pub(crate) cipher: cbc::Encryptor<Aes192Enc>,
    pub(crate) mac: Hmac<Sha256>,
    pub(crate) buffer: Vec<u8>,
    /// Where the IV starts. The bytes before it are left alone.
    pub(crate) start: usize,
}

impl Plaintext {
    pub(crate) fn encrypt(mut self) -> Vec<u8> {
        self.lane().finish();
        self.append_mac()
    }

    /// Gives what [`encrypt`](Self::encrypt) would for each, in the same order.
    pub(crate) fn encrypt_all(mut all: Vec<Self>) -> Vec<Vec<u8>> {
        for group in all.chunks_mut(MAX_LANES) {
            let mut lanes: Vec<_> = group.iter_mut().map(Self::lane).collect();
            lanes.sort_by_key(|lane| std::cmp::Reverse(lane.ahead.len()));
            while let Some(shortest) = lanes.last() {
                let strides = if lanes.len() > 1 { shortest.ahead.len() / STRIDE } else { 0 };
                (0..strides).for_each(|_| advance_all(&mut lanes));
                if let Some(shortest) = lanes.pop() {
                    shortest.finish();
                }
            }
        }
        all.into_iter().map(Self::append_mac).collect()
    }

    fn lane(&mut self) -> Lane<'_> {
        let (blocks, _) = self.buffer.split_at_mut(self.start).1.as_chunks_mut();
        let (first, ahead) = blocks.split_at_mut(blocks.len().min(STRIDE));
        // The first block is the IV. With a whole stride behind, the MAC never has to buffer.
        first.iter_mut().skip(1).for_each(|block| self.cipher.encrypt_block(block.into()));
        Lane { cipher: &mut self.cipher, mac: &mut self.mac, behind: first, ahead }
    }

    fn append_mac(mut self) -> Vec<u8> {
        self.buffer.extend_from_slice(self.mac.finalize().as_bytes());
        self.buffer
    }
}

/// One message on its way through the cipher and the MAC.
struct Lane<'a> {
    cipher: &'a mut cbc::Encryptor<Aes192Enc>,
    mac: &'a mut Hmac<Sha256>,
    /// Encrypted, and yet to be given to the MAC.
    behind: &'a [Block],
    ahead: &'a mut [Block],
}

/// Takes every lane one stride further. The order keeps independent work close together, within
/// what the processor looks ahead.
fn advance_all(lanes: &mut [Lane<'_>]) {
    for step in 0..STRIDE {
        for lane in &mut *lanes {
            if let Some(block) = lane.ahead.get_mut(step) {
                lane.cipher.encrypt_block(block.into());
            }
        }
        if let Some(lane) = lanes.get_mut(step) {
            lane.mac.update(lane.behind.as_flattened());
        }
    }
    for lane in lanes {
        lane.behind = lane.ahead.split_off_mut(..STRIDE).unwrap_or_default();
    }
}

// Each step of a stride has the MAC of one lane.
const _: () = assert!(MAX_LANES <= STRIDE);

impl Lane<'_> {
    fn finish(self) {
        let Self { cipher, mac, behind, ahead } = self;
        cipher.encrypt_with_backend(Alone { mac, behind, ahead });
    }
}

struct Alone<'a> {
    mac: &'a mut Hmac<Sha256>,
    behind: &'a [Block],
    ahead: &'a mut [Block],
}

impl BlockSizeUser for Alone<'_> {
    type BlockSize = U16;
}

impl BlockModeEncClosure for Alone<'_> {
    // Only inside the cipher's own function may it use the processor's AES instructions.
    #[inline(always)]
    fn call<B: BlockModeEncBackend<BlockSize = U16>>(self, cipher: &mut B) {
        let Self { mac, mut behind, ahead } = self;
        for stride in ahead.chunks_mut(STRIDE) {
            for block in stride.iter_mut() {
                cipher.encrypt_block_inplace(block.into());
            }
            mac.update(behind.as_flattened());
            behind = stride;
        }
        mac.update(behind.as_flattened());
    }
}
