//! The standard functions: those of Salt's that operators expect of every minion.

/// Lists functions, each with its description and its `async fn(Context, Arguments)`.
macro_rules! functions {
    ($($name:literal $description:literal => $run:expr;)*) => {
        pub(in crate::minion) const FUNCTIONS: &[$crate::minion::jobs::Standard] = &[$(
            $crate::minion::jobs::Standard {
                name: $name,
                description: $description,
                run: |job, arguments| Box::pin($run(job, arguments)),
            }
        ),*];
    };
}

#[cfg(all(unix, feature = "cmd"))]
pub(super) mod cmd;
mod config;
mod cp;
mod event;
mod grains;
mod lookup;
mod matching;
pub(super) mod mine;
mod pillar;
mod signature;
mod stored_grains;
mod test;

use super::jobs::Standard;

pub(super) const STANDARD: [&[Standard]; 9] = [
    test::FUNCTIONS,
    grains::FUNCTIONS,
    stored_grains::FUNCTIONS,
    pillar::FUNCTIONS,
    config::FUNCTIONS,
    matching::FUNCTIONS,
    mine::FUNCTIONS,
    event::FUNCTIONS,
    cp::FUNCTIONS,
];
