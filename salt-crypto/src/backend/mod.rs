//! RSA arithmetic and padding, from one of two libraries.

#[cfg(feature = "aws-lc")]
mod aws_lc;
mod interface;
#[cfg(any(test, not(feature = "aws-lc")))]
mod pure;

pub(crate) use interface::Backend;

#[cfg(feature = "aws-lc")]
pub(crate) type Active = aws_lc::AwsLc;
#[cfg(not(feature = "aws-lc"))]
pub(crate) type Active = pure::Pure;

#[cfg(test)]
mod tests {
    use super::pure::Pure;
    use super::*;
    use crate::algorithm::Hash;
    use rsa::pkcs1::RsaPrivateKeyRef;
    use rsa::pkcs8::der::{Decode, Encode};

    /// What `A` makes, `B` must accept, and both must refuse the same things.
    fn agree<A: Backend, B: Backend>() {
        let private = A::generate(2048).unwrap();
        let public = RsaPrivateKeyRef::from_der(&private).unwrap().public_key().to_der().unwrap();
        let (a, b) = (A::load(&private).unwrap(), B::load(&private).unwrap());

        for (hash, other) in [(Hash::Sha1, Hash::Sha224), (Hash::Sha224, Hash::Sha1)] {
            let wrapped = A::encrypt(&public, hash, b"key").unwrap();
            assert_eq!(*b.decrypt(hash, &wrapped).unwrap(), b"key");
            assert_eq!(b.decrypt(other, &wrapped), None);
            assert_eq!(B::encrypt(&public, hash, &[0; 256]), None);

            let digest = hash.digest(b"message");
            let signature = a.sign(hash, &digest).unwrap();
            assert_eq!(b.sign(hash, &digest).unwrap(), signature);
            assert!(B::verify(&public, hash, &digest, &signature).is_some());
            assert!(B::verify(&public, hash, &hash.digest(b"other"), &signature).is_none());
        }

        let mut block = [7; 256];
        block[0] = 0;
        let raised = a.raw_private(&block).unwrap();
        assert_eq!(b.raw_private(&block).unwrap(), raised);
        assert_eq!(B::raw_public(&public, &raised).unwrap(), block);

        for bad in [&[][..], &[1; 255], &[0; 257], &[0xff; 256]] {
            assert_eq!(B::raw_public(&public, bad), None);
            assert_eq!(b.raw_private(bad), None);
            assert_eq!(b.decrypt(Hash::Sha1, bad), None);
            assert_eq!(B::verify(&public, Hash::Sha1, &[0; 20], bad), None);
        }
    }

    #[test]
    fn the_active_back_end_accepts_what_pure_rust_makes() {
        agree::<Pure, Active>();
    }

    #[test]
    #[cfg(feature = "aws-lc")]
    fn pure_rust_accepts_what_aws_lc_makes() {
        agree::<Active, Pure>();
    }
}
