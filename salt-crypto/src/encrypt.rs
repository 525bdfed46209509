//! Encrypting crypticles in place, alone or several side by side.
//!
//! CBC and SHA-256 each wait on their own last result, so one message leaves most of a processor's
//! units idle. Its MAC fills some of them if it runs one stride behind, and other messages the rest.

use aes::Aes192Enc;
use aes::cipher::consts::U16;
use aes::cipher::{
    BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser,
};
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
    pub(crate) cipher: Aes192Enc,
    pub(crate) mac: Hmac<Sha256>,
    pub(crate) buffer: Vec<u8>,
    /// Where the IV starts. The bytes before it are left alone.
    pub(crate) start: usize,
}

impl Plaintext {
    pub(crate) fn encrypt(mut self) -> Vec<u8> {
        let (cipher, lane) = self.lane();
        lane.finish(cipher);
        self.append_mac()
    }

    /// Gives what [`encrypt`](Self::encrypt) would for each, in the same order.
    pub(crate) fn encrypt_all(mut all: Vec<Self>) -> Vec<Vec<u8>> {
        for group in all.chunks_mut(MAX_LANES) {
            let mut group: Vec<_> = group.iter_mut().map(Self::lane).collect();
            group.sort_by_key(|(_, lane)| std::cmp::Reverse(lane.ahead.len()));
            let (mut ciphers, mut lanes): (Vec<_>, Vec<_>) = group.into_iter().unzip();
            while !lanes.is_empty() {
                if lanes.len() > 1 {
                    Together { closed: &ciphers, open: Vec::new(), lanes: &mut lanes }.run();
                }
                if let Some((shortest, cipher)) = lanes.pop().zip(ciphers.pop()) {
                    shortest.finish(cipher);
                }
            }
        }
        all.into_iter().map(Self::append_mac).collect()
    }

    fn lane(&mut self) -> (&Aes192Enc, Lane<'_>) {
        let (blocks, _) = self.buffer.split_at_mut(self.start).1.as_chunks_mut();
        let (first, ahead) = blocks.split_at_mut(blocks.len().min(STRIDE));
        // The first block is the IV. With a whole stride behind, the MAC never has to buffer.
        let mut last = first.first().copied().unwrap_or_default();
        for block in first.iter_mut().skip(1) {
            chain(&mut last, block, |it| self.cipher.encrypt_block(it.into()));
        }
        (&self.cipher, Lane { mac: &mut self.mac, last, behind: first, ahead })
    }

    fn append_mac(mut self) -> Vec<u8> {
        self.buffer.extend_from_slice(self.mac.finalize().as_bytes());
        self.buffer
    }
}

/// One step of CBC. The crate `cbc` goes byte by byte, which only some build profiles vectorise.
#[inline(always)]
fn chain(last: &mut Block, block: &mut Block, encrypt: impl FnOnce(&mut Block)) {
    *last = (u128::from_ne_bytes(*last) ^ u128::from_ne_bytes(*block)).to_ne_bytes();
    encrypt(last);
    *block = *last;
}

/// One message on its way through the cipher and the MAC.
struct Lane<'a> {
    mac: &'a mut Hmac<Sha256>,
    /// The block that was encrypted last.
    last: Block,
    /// Encrypted, and yet to be given to the MAC.
    behind: &'a [Block],
    ahead: &'a mut [Block],
}

impl Lane<'_> {
    fn finish(self, cipher: &Aes192Enc) {
        cipher.encrypt_with_backend(self);
    }
}

impl BlockSizeUser for Lane<'_> {
    type BlockSize = U16;
}

impl BlockCipherEncClosure for Lane<'_> {
    // Only inside the cipher's own function may it use the processor's AES instructions.
    #[inline(always)]
    fn call<B: BlockCipherEncBackend<BlockSize = U16>>(self, cipher: &B) {
        let Self { mac, mut last, mut behind, ahead } = self;
        for stride in ahead.chunks_mut(STRIDE) {
            for block in stride.iter_mut() {
                chain(&mut last, block, |it| cipher.encrypt_block_inplace(it.into()));
            }
            mac.update(behind.as_flattened());
            behind = stride;
        }
        mac.update(behind.as_flattened());
    }
}

/// Takes several lanes as far as the last one has whole strides.
///
/// A cipher lends its backend only to a closure, and sets it up again each time, which takes longer
/// than a block. So the closures are nested, and the innermost has the backends of all lanes.
struct Together<'a, 'b> {
    /// The ciphers that have yet to lend their backends.
    closed: &'a [&'b Aes192Enc],
    open: Vec<&'a dyn Fn(&mut Block)>,
    lanes: &'a mut [Lane<'b>],
}

impl Together<'_, '_> {
    fn run(mut self) {
        if let Some(next) = self.closed.split_off_first() {
            return next.encrypt_with_backend(self);
        }
        let strides = self.lanes.last().map_or(0, |lane| lane.ahead.len() / STRIDE);
        (0..strides).for_each(|_| self.advance());
    }

    /// Takes every lane one stride further. The order keeps independent work close together, within
    /// what the processor looks ahead.
    fn advance(&mut self) {
        for step in 0..STRIDE {
            for (lane, encrypt) in self.lanes.iter_mut().zip(&self.open) {
                if let Some(block) = lane.ahead.get_mut(step) {
                    chain(&mut lane.last, block, encrypt);
                }
            }
            if let Some(lane) = self.lanes.get_mut(step) {
                lane.mac.update(lane.behind.as_flattened());
            }
        }
        for lane in &mut *self.lanes {
            lane.behind = lane.ahead.split_off_mut(..STRIDE).unwrap_or_default();
        }
    }
}

// Each step of a stride has the MAC of one lane.
const _: () = assert!(MAX_LANES <= STRIDE);

impl BlockSizeUser for Together<'_, '_> {
    type BlockSize = U16;
}

impl BlockCipherEncClosure for Together<'_, '_> {
    fn call<B: BlockCipherEncBackend<BlockSize = U16>>(self, cipher: &B) {
        let encrypt = |block: &mut Block| cipher.encrypt_block_inplace(block.into());
        let open = self.open.into_iter().map(|it| it as _).chain([&encrypt as _]).collect();
        Together { closed: self.closed, open, lanes: self.lanes }.run();
    }
}
