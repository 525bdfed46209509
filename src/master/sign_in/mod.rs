//! How a minion proves who it is: by signing in, and on TCP also by a hello on its publish link.

mod answer;
mod hello;

pub(super) use answer::SignIns;
