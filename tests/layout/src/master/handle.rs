// Importing from a cycle is no fault.
pub struct Master(super::a::A);
