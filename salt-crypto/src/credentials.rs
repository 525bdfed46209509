use std::fmt;
use std::sync::Arc;

use salt_proto::{Map, MinionId, Value};
use zeroize::Zeroizing;

use crate::wire::TOK_MESSAGE;
use crate::{EncryptionAlgorithm, PrivateKey, RsaError, SigningAlgorithm};

/// A minion's id, private key and choice of algorithms, with which it signs in to any master.
/// Clones are cheap.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) id: MinionId,
    pub(crate) key: PrivateKey,
    pub(crate) encryption: EncryptionAlgorithm,
    pub(crate) signing: SigningAlgorithm,
    pub(crate) sign_messages: bool,
    pub(crate) autosign_grains: Option<Arc<Map>>,
    tok: Arc<Zeroizing<Vec<u8>>>,
}

impl Credentials {
    /// Credentials with Salt's defaults. This costs one private RSA operation, for the `tok`.
    pub fn new(id: MinionId, key: PrivateKey) -> Result<Self, RsaError> {
        Ok(Self {
            tok: Arc::new(Zeroizing::new(key.sign_x931(TOK_MESSAGE)?)),
            id,
            key,
            encryption: EncryptionAlgorithm::default(),
            signing: SigningAlgorithm::default(),
            sign_messages: false,
            autosign_grains: None,
        })
    }

    /// Salt's `encryption_algorithm` and `signing_algorithm`.
    #[must_use]
    pub fn algorithms(self, encryption: EncryptionAlgorithm, signing: SigningAlgorithm) -> Self {
        Self { encryption, signing, ..self }
    }

    /// Salt's `minion_sign_messages`: each request then costs a private RSA operation.
    #[must_use]
    pub fn sign_messages(self, sign_messages: bool) -> Self {
        Self { sign_messages, ..self }
    }

    /// The grains that `autosign_grains` names, with their values. They travel in the clear.
    #[must_use]
    pub fn autosign_grains(self, grains: Map) -> Self {
        Self { autosign_grains: Some(Arc::new(grains)), ..self }
    }

    /// The minion's id.
    pub fn id(&self) -> &MinionId {
        &self.id
    }

    /// The minion's key pair.
    pub fn key(&self) -> &PrivateKey {
        &self.key
    }

    pub(crate) fn tok(&self) -> Value {
        self.tok.as_slice().into()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("id", &self.id)
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}
