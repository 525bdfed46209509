//! AWS-LC, through its C interface: `aws-lc-rs` has no SHA-1 signing, OAEP-SHA224 or raw RSA.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use aws_lc_sys as lc;
use zeroize::Zeroizing;

use super::Backend;
use crate::algorithm::Hash;

pub(crate) struct AwsLc(Owned<lc::RSA>);

// SAFETY: an `RSA` is not tied to a thread, and we never change one once it is wrapped.
unsafe impl Send for AwsLc {}
// SAFETY: AWS-LC allows signing and decrypting with one `RSA` from many threads. It guards its
// caches with a lock of its own.
unsafe impl Sync for AwsLc {}

/// A live object of AWS-LC's, freed on drop.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `object` is null, or a new object that `free` releases.
    unsafe fn new(object: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        check(c_int::from(!object.is_null()))?;
        Some(Self(NonNull::new(object)?, free))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised that this function frees this object, and we drop only once.
        unsafe { (self.1)(self.get()) }
    }
}

/// Empties the thread's error queue on failure, where it would mislead other users of AWS-LC.
fn check(status: c_int) -> Option<()> {
    if status != 1 {
        // SAFETY: it has no preconditions.
        unsafe { lc::ERR_clear_error() };
    }
    (status == 1).then_some(())
}

type Parse = unsafe extern "C" fn(*const u8, usize) -> *mut lc::RSA;
type Raw = unsafe extern "C" fn(
    *mut lc::RSA,
    *mut usize,
    *mut u8,
    usize,
    *const u8,
    usize,
    c_int,
) -> c_int;
type OaepInit = unsafe extern "C" fn(*mut lc::EVP_PKEY_CTX) -> c_int;
type OaepRun =
    unsafe extern "C" fn(*mut lc::EVP_PKEY_CTX, *mut u8, *mut usize, *const u8, usize) -> c_int;

impl AwsLc {
    fn parse(der: &[u8], parse: Parse) -> Option<Self> {
        lc::init();
        // SAFETY: both parsers read `der.len()` bytes, and return null or a new `RSA`.
        unsafe { Owned::new(parse(der.as_ptr(), der.len()), lc::RSA_free) }.map(Self)
    }

    fn public(der: &[u8]) -> Option<Self> {
        Self::parse(der, lc::RSA_public_key_from_bytes)
    }

    /// A buffer as long as the modulus, which bounds the output of every operation.
    fn block(&self) -> Vec<u8> {
        // SAFETY: the key is live and has a modulus.
        vec![0; unsafe { lc::RSA_size(self.0.get()) } as usize]
    }

    fn raw(&self, run: Raw, input: &[u8]) -> Option<Vec<u8>> {
        let (mut out, mut len) = (self.block(), 0);
        let (key, to, from) = (self.0.get(), out.as_mut_ptr(), input.as_ptr());
        // SAFETY: the key is live, and each buffer goes with its length.
        check(unsafe { run(key, &mut len, to, out.len(), from, input.len(), lc::RSA_NO_PADDING) })?;
        out.truncate(len);
        Some(out)
    }

    fn oaep(&self, init: OaepInit, run: OaepRun, hash: Hash, input: &[u8]) -> Option<Vec<u8>> {
        let mut out = self.block();
        let mut len = out.len();
        // SAFETY: each object is checked before use and outlives the calls, `set1` takes its own
        // reference, digests are static, and each buffer goes with its length.
        unsafe {
            let digest = match hash {
                Hash::Sha1 => lc::EVP_sha1(),
                Hash::Sha224 => lc::EVP_sha224(),
            };
            let key = Owned::new(lc::EVP_PKEY_new(), lc::EVP_PKEY_free)?;
            check(lc::EVP_PKEY_set1_RSA(key.get(), self.0.get()))?;
            let context = lc::EVP_PKEY_CTX_new(key.get(), ptr::null_mut());
            let context = Owned::new(context, lc::EVP_PKEY_CTX_free)?;
            check(init(context.get()))?;
            check(lc::EVP_PKEY_CTX_set_rsa_padding(context.get(), lc::RSA_PKCS1_OAEP_PADDING))?;
            check(lc::EVP_PKEY_CTX_set_rsa_oaep_md(context.get(), digest))?;
            check(lc::EVP_PKEY_CTX_set_rsa_mgf1_md(context.get(), digest))?;
            check(run(context.get(), out.as_mut_ptr(), &mut len, input.as_ptr(), input.len()))?;
        }
        out.truncate(len);
        Some(out)
    }
}

impl Backend for AwsLc {
    fn generate(bits: u32) -> Option<Zeroizing<Vec<u8>>> {
        lc::init();
        let bits = bits.try_into().ok()?;
        let (mut der, mut len) = (ptr::null_mut(), 0);
        // SAFETY: each object is checked before use. On success `der` holds `len` bytes, which
        // are copied before `OPENSSL_free` zeroes and releases them.
        unsafe {
            let key = Owned::new(lc::RSA_new(), lc::RSA_free)?;
            let exponent = Owned::new(lc::BN_new(), lc::BN_free)?;
            check(lc::BN_set_u64(exponent.get(), 65537))?;
            check(lc::RSA_generate_key_ex(key.get(), bits, exponent.get(), ptr::null_mut()))?;
            check(lc::RSA_private_key_to_bytes(&mut der, &mut len, key.get()))?;
            let copy = Zeroizing::new(std::slice::from_raw_parts(der, len).to_vec());
            lc::OPENSSL_free(der.cast());
            Some(copy)
        }
    }

    fn load(private: &[u8]) -> Option<Self> {
        Self::parse(private, lc::RSA_private_key_from_bytes)
    }

    fn decrypt(&self, hash: Hash, ciphertext: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        self.oaep(lc::EVP_PKEY_decrypt_init, lc::EVP_PKEY_decrypt, hash, ciphertext)
            .map(Zeroizing::new)
    }

    fn sign(&self, hash: Hash, digest: &[u8]) -> Option<Vec<u8>> {
        let (mut out, mut len) = (self.block(), 0);
        let (key, to) = (self.0.get(), out.as_mut_ptr());
        // SAFETY: the key is live, and `out` has the `RSA_size` bytes that are written.
        check(unsafe {
            lc::RSA_sign(nid(hash), digest.as_ptr(), digest.len(), to, &mut len, key)
        })?;
        out.truncate(len as usize);
        Some(out)
    }

    fn raw_private(&self, block: &[u8]) -> Option<Vec<u8>> {
        self.raw(lc::RSA_sign_raw, block)
    }

    fn encrypt(public: &[u8], hash: Hash, message: &[u8]) -> Option<Vec<u8>> {
        Self::public(public)?.oaep(lc::EVP_PKEY_encrypt_init, lc::EVP_PKEY_encrypt, hash, message)
    }

    fn verify(public: &[u8], hash: Hash, digest: &[u8], signature: &[u8]) -> Option<()> {
        let key = Self::public(public)?;
        let (sig, sig_len) = (signature.as_ptr(), signature.len());
        // SAFETY: the key is live, and each buffer goes with its length.
        check(unsafe {
            lc::RSA_verify(nid(hash), digest.as_ptr(), digest.len(), sig, sig_len, key.0.get())
        })
    }

    fn raw_public(public: &[u8], block: &[u8]) -> Option<Vec<u8>> {
        Self::public(public)?.raw(lc::RSA_verify_raw, block)
    }
}

fn nid(hash: Hash) -> c_int {
    match hash {
        Hash::Sha1 => lc::NID_sha1,
        Hash::Sha224 => lc::NID_sha224,
    }
}
