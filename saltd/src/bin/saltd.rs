//! The whole program.

fn main() -> std::process::ExitCode {
    saltd::main()
}
