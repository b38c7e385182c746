//! The `opmeter` command.

use opmeter_cli::Program;

fn main() -> std::process::ExitCode {
    let program = Program::Binary(std::env::current_exe().unwrap_or("opmeter".into()));
    opmeter_cli::main(std::env::args_os().skip(1).collect(), &program).into()
}
