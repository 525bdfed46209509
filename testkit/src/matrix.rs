/// Makes six ignored tests of each named `async fn(Version, Transport)`: `name::v3006_zeromq` and
/// so on.
#[macro_export]
macro_rules! matrix {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use $crate::{Transport::*, Version::*};
            $crate::stock_test!(v3006_zeromq, super::$test(V3006, ZeroMq));
            $crate::stock_test!(v3006_tcp, super::$test(V3006, Tcp));
            $crate::stock_test!(v3007_zeromq, super::$test(V3007, ZeroMq));
            $crate::stock_test!(v3007_tcp, super::$test(V3007, Tcp));
            $crate::stock_test!(v3008_zeromq, super::$test(V3008, ZeroMq));
            $crate::stock_test!(v3008_tcp, super::$test(V3008, Tcp));
        }
    )+};
}

/// Makes three ignored tests of each named `async fn(Version)`: `name::v3006` and so on.
#[macro_export]
macro_rules! versions {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use $crate::Version::*;
            $crate::stock_test!(v3006, super::$test(V3006));
            $crate::stock_test!(v3007, super::$test(V3007));
            $crate::stock_test!(v3008, super::$test(V3008));
        }
    )+};
}

/// Makes one ignored test, with the given name, that runs a future.
#[macro_export]
macro_rules! stock_test {
    ($name:ident, $future:expr) => {
        #[test]
        #[ignore = "needs stock Salt: run scripts/test"]
        fn $name() {
            $crate::block_on($future);
        }
    };
}

/// Runs a test on a current-thread runtime, as `#[tokio::test]` does.
pub fn block_on(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("starting a runtime").block_on(test);
}
