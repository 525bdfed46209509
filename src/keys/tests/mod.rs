mod admission;
#[cfg(unix)]
mod directory;
mod handle;
#[cfg(unix)]
mod own;
#[cfg(unix)]
mod rules;
mod support;
