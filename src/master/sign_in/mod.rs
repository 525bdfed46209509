//! How a minion proves who it is: by signing in, and on TCP also by a hello on its publish link.

mod answer;
mod subscribers;

pub(super) use answer::SignIns;
pub(super) use subscribers::ProofVerifier;
