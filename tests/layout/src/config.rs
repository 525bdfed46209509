// This points up the layers, through two re-exports.
pub fn load(_: &crate::Master) {}

// Comments, strings and tests import nothing: crate::master::a::A.
const TEXT: &str = "crate::master::a::A";

#[cfg(test)]
mod tests {
    use crate::master::a::A;
}
