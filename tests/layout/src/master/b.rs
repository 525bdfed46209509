use super::c::{self};

pub struct B;

fn call<'a>(_: &'a str, _: char) {
    c::close('"');
}
