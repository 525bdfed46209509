//! The `rsa` crate. Every private operation is given a generator, which turns blinding on.

use getrandom::SysRng;
use rsa::pkcs1::{DecodeRsaPrivateKey, DecodeRsaPublicKey, EncodeRsaPrivateKey};
use rsa::traits::PublicKeyParts;
use rsa::{BoxedUint, PrivateKey, PublicKey, hazmat};
use sha1::Sha1;
use sha2::Sha224;
use zeroize::Zeroizing;

use super::Backend;
use crate::algorithm::Hash;

pub(crate) struct Pure(PrivateKey);

impl Backend for Pure {
    fn generate(bits: u32) -> Option<Zeroizing<Vec<u8>>> {
        let key = PrivateKey::new(&mut SysRng, bits.try_into().ok()?).ok()?;
        Some(key.to_pkcs1_der().ok()?.to_bytes())
    }

    fn load(private: &[u8]) -> Option<Self> {
        PrivateKey::from_pkcs1_der(private).ok().map(Self)
    }

    fn decrypt(&self, hash: Hash, ciphertext: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let message = match hash {
            Hash::Sha1 => self.0.oaep_decrypt_with_rng::<Sha1, _>(&mut SysRng, ciphertext),
            Hash::Sha224 => self.0.oaep_decrypt_with_rng::<Sha224, _>(&mut SysRng, ciphertext),
        };
        message.ok().map(Zeroizing::new)
    }

    fn sign(&self, hash: Hash, digest: &[u8]) -> Option<Vec<u8>> {
        match hash {
            Hash::Sha1 => self.0.pkcs1v15_sign_prehash_with_rng::<Sha1, _>(&mut SysRng, digest),
            Hash::Sha224 => self.0.pkcs1v15_sign_prehash_with_rng::<Sha224, _>(&mut SysRng, digest),
        }
        .ok()
    }

    fn raw_private(&self, block: &[u8]) -> Option<Vec<u8>> {
        let input = to_number(&self.0, block)?;
        let output = hazmat::rsa_decrypt_and_check(&self.0, Some(&mut SysRng), &input).ok()?;
        to_block(&self.0, &output)
    }

    fn encrypt(public: &[u8], hash: Hash, message: &[u8]) -> Option<Vec<u8>> {
        let key = PublicKey::from_pkcs1_der(public).ok()?;
        match hash {
            Hash::Sha1 => key.oaep_encrypt_with_rng::<Sha1, _>(&mut SysRng, message),
            Hash::Sha224 => key.oaep_encrypt_with_rng::<Sha224, _>(&mut SysRng, message),
        }
        .ok()
    }

    fn verify(public: &[u8], hash: Hash, digest: &[u8], signature: &[u8]) -> Option<()> {
        let key = PublicKey::from_pkcs1_der(public).ok()?;
        match hash {
            Hash::Sha1 => key.pkcs1v15_verify_prehash::<Sha1>(digest, signature),
            Hash::Sha224 => key.pkcs1v15_verify_prehash::<Sha224>(digest, signature),
        }
        .ok()
    }

    fn raw_public(public: &[u8], block: &[u8]) -> Option<Vec<u8>> {
        let key = PublicKey::from_pkcs1_der(public).ok()?;
        to_block(&key, &hazmat::rsa_encrypt(&key, &to_number(&key, block)?).ok()?)
    }
}

fn to_number(key: &impl PublicKeyParts, block: &[u8]) -> Option<BoxedUint> {
    let number = BoxedUint::from_be_slice(block, key.n_bits_precision()).ok()?;
    (block.len() == key.size() && number < *key.n().as_ref()).then_some(number)
}

fn to_block(key: &impl PublicKeyParts, number: &BoxedUint) -> Option<Vec<u8>> {
    let bytes = number.to_be_bytes();
    bytes.get(bytes.len().checked_sub(key.size())?..).map(<[u8]>::to_vec)
}
