mod a;
mod b;
mod c;
mod handle;

pub use b::*;
pub use handle::Master;
