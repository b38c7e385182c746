//! The `opmeter` command, as a library so that the Python package can carry it too. Not a public interface.

mod args;
mod doctor;
mod flags;
mod list;
mod output;
mod plugin;
mod reports;
#[cfg(feature = "run")]
mod run;
mod simulate;

pub use opmeter_sim::is_simulated;
pub use simulate::simulate;

use args::{Arguments, Command, PluginCommand};
use clap::Parser;
use std::ffi::OsString;

/// Runs a command line, and returns its exit status. `itself` is the command that starts this program again.
pub fn main(arguments: Vec<OsString>, itself: &[OsString]) -> u8 {
    let command = match Arguments::try_parse_from([OsString::from("opmeter")].iter().chain(&arguments)) {
        Ok(parsed) => parsed.command,
        Err(usage) => {
            // A closed pipe is the only way for this to fail.
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    opmeter_sdk::export::silence_panics();
    let work = || match command {
        #[cfg(feature = "run")]
        Command::Run(run) => run::run(*run, &[itself, &arguments].concat()),
        Command::List(list) => list::list(list),
        Command::Doctor => doctor::doctor(),
        Command::Report(report) => reports::report(report),
        Command::Diff(diff) => reports::diff(diff),
        Command::Plugin(PluginCommand::New { dir, lang }) => plugin::new(&dir, lang),
        Command::Plugin(PluginCommand::Check { lib, timeout, only: None }) => plugin::check(&lib, timeout, itself),
        Command::Plugin(PluginCommand::Check { lib, only: Some(check), .. }) => plugin::check_one(&lib, &check),
    };
    let why = match opmeter_sdk::host::catch_panic(work) {
        Ok(Ok(status)) => return status,
        Ok(Err(error)) => format!("{error:#}"),
        Err(panic) => format!("an internal check failed, in opmeter or the executor: {panic}"),
    };
    output::tell("error", &why);
    1
}
