mod jobs;
mod life;
pub(crate) mod peer;
mod requests;
mod resources;
mod rotation;
mod routes;
mod sign_in;
mod trust;
