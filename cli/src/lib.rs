//! The `opmeter` command, as a library so that the Python package can carry it too. Not a public interface.

mod args;
mod doctor;
mod flags;
mod gate;
mod invocation;
mod list;
mod output;
mod plugin;
mod record;
mod reports;
mod run;
mod signals;
mod simulate;
mod validate;

pub use invocation::{Invocation, Python};

use anyhow::Result;
use args::{Arguments, Command, PluginCommand};
use clap::Parser;
use record::Script;
use std::ffi::OsString;
use std::path::Path;

/// Runs a command line, and returns its exit status.
pub fn main(arguments: Vec<OsString>, invocation: &Invocation) -> u8 {
    opmeter_sdk::export::silence_panics();
    let work = || match invocation {
        Invocation::Package { python, takes_scripts: true } if !starts_with_command(&arguments) => {
            record::script(Script::try_parse_from(record::with_separator(&arguments))?, python, invocation)
        }
        _ => dispatch(&arguments, invocation),
    };
    let why = match opmeter_sdk::host::catch_panic(work) {
        Ok(Ok(status)) => return status,
        Ok(Err(error)) => match error.downcast::<clap::Error>() {
            Ok(usage) => {
                // A closed pipe is the only way for this to fail.
                let _ = usage.print();
                return usage.exit_code() as u8;
            }
            Err(error) => format!("{error:#}"),
        },
        Err(panic) => format!("an internal check failed, in opmeter or the executor: {panic}"),
    };
    output::tell("error", &why);
    1
}

/// Some of these were no commands of the first release's `python -m opmeter`, so a script of that name wins.
fn starts_with_command(arguments: &[OsString]) -> bool {
    match arguments.first().and_then(|word| word.to_str()) {
        Some(word @ ("run" | "record" | "explain" | "compare")) => !Path::new(word).is_file(),
        Some("list" | "doctor" | "report" | "diff" | "plugin") => true,
        _ => false,
    }
}

fn dispatch(arguments: &[OsString], invocation: &Invocation) -> Result<u8> {
    match Arguments::try_parse_from([OsString::from("opmeter")].iter().chain(arguments))?.command {
        Command::Run(run) => run::run(*run, invocation, arguments),
        Command::Record(record) => record::record(*record, invocation),
        Command::List(list) => list::list(list),
        Command::Doctor(doctor) if doctor.validate => validate::validate(&doctor, invocation, arguments),
        Command::Doctor(doctor) => doctor::doctor(&doctor),
        Command::Report(report) => reports::report(report),
        Command::Explain(explain) => reports::explain(explain),
        Command::Compare(compare) => run::compare(*compare, invocation),
        Command::Diff(diff) => reports::diff(diff),
        Command::Plugin(PluginCommand::New { dir, lang }) => plugin::new(&dir, lang),
        Command::Plugin(PluginCommand::Check { lib, timeout, only: None }) => {
            plugin::check(&lib, timeout, &invocation.itself())
        }
        Command::Plugin(PluginCommand::Check { lib, only: Some(check), .. }) => plugin::check_one(&lib, &check),
    }
}
