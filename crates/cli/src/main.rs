//! The `furcate` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(furcate_cli::main(std::env::args_os()))
}
