mod jobs;
mod life;
pub(crate) mod peer;
mod requests;
mod rotation;
mod sign_in;
mod trust;
