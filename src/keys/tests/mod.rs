mod admission;
#[cfg(unix)]
mod directory;
mod handle;
#[cfg(unix)]
mod own;
#[cfg(unix)]
mod rules;
#[cfg(unix)]
mod stock;
mod support;
