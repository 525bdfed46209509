//! The class of each of Salt's options that has a bearing on this library. The manual's page of
//! options also lists those that have none.

mod master;
mod minion;
mod row;
#[cfg(test)]
mod tests;

pub(super) use row::{Class, Row, When};

use super::Part;

/// The rows of every part of the role that `part` belongs to.
pub(super) fn of_role(part: Part) -> &'static [Row] {
    if part == Part::Minion { minion::ROWS } else { master::ROWS }
}

/// Whether an option has any bearing on a master.
pub(super) fn bears_on_master(name: &str) -> bool {
    master::ROWS.iter().flat_map(Row::names).any(|listed| listed == name)
}

/// The options that the service `SaltModules` leaves to Salt's own code.
pub(crate) fn run_by_python() -> impl Iterator<Item = &'static str> {
    master::ROWS.iter().filter(|row| matches!(row.class, Class::Python)).flat_map(Row::names)
}
