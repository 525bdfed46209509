pub fn close(_: char) -> crate::master::a::A {}
