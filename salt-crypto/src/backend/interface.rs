use zeroize::Zeroizing;

use crate::algorithm::Hash;

/// A private key, and the operations on public keys. Keys come and go as PKCS#1 DER.
///
/// Failures carry no cause: telling one OAEP failure from another would be a decryption oracle.
pub(crate) trait Backend: Sized + Send + Sync {
    fn generate(bits: u32) -> Option<Zeroizing<Vec<u8>>>;
    /// Also checks that the parts of the key agree.
    fn load(private: &[u8]) -> Option<Self>;

    fn decrypt(&self, hash: Hash, ciphertext: &[u8]) -> Option<Zeroizing<Vec<u8>>>;
    fn sign(&self, hash: Hash, digest: &[u8]) -> Option<Vec<u8>>;
    /// Input and output are as long as the modulus.
    fn raw_private(&self, block: &[u8]) -> Option<Vec<u8>>;

    fn encrypt(public: &[u8], hash: Hash, message: &[u8]) -> Option<Vec<u8>>;
    fn verify(public: &[u8], hash: Hash, digest: &[u8], signature: &[u8]) -> Option<()>;
    /// Input and output are as long as the modulus.
    fn raw_public(public: &[u8], block: &[u8]) -> Option<Vec<u8>>;
}
