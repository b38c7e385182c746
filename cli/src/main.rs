//! The `opmeter` command.

use opmeter_cli::Invocation;

fn main() -> std::process::ExitCode {
    let invocation = Invocation::Binary(std::env::current_exe().unwrap_or("opmeter".into()));
    opmeter_cli::main(std::env::args_os().skip(1).collect(), &invocation).into()
}
