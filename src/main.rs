//! The `shuffle` command.

fn main() -> std::process::ExitCode {
    shuffle::main()
}
