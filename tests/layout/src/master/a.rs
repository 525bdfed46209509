use super::{B as Renamed, c};

pub struct A(Renamed);
