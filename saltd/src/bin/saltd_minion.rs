//! `saltd minion` alone, in an executable without the other roles' code.

fn main() -> std::process::ExitCode {
    saltd::minion_main()
}
