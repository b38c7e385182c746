//! The `opmeter` command.

fn main() -> std::process::ExitCode {
    let itself = std::env::current_exe().unwrap_or("opmeter".into());
    opmeter_cli::main(std::env::args_os().skip(1).collect(), &[itself.into()]).into()
}
