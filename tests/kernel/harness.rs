//! Runs each test in a process of its own, and shows one that cannot run on this machine as ignored, with the reason.

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use opmeter::{Config, Profiler};
use std::process::{Command, ExitCode};

/// Tells a child process which test to run.
const ONLY: &str = "OPMETER_TEST_ONLY";
/// The exit status of a child whose test cannot run here. It has printed why.
const SKIPPED: i32 = 77;

#[derive(Clone, Copy)]
pub struct Test {
    pub name: &'static str,
    pub body: fn(),
}

/// Lists test functions under their own names. One that is left out gets the warning about unused functions.
macro_rules! tests {
    ($($function:ident),+ $(,)?) => {
        &[$(Test { name: stringify!($function), body: $function }),+]
    };
}
pub(crate) use tests;

/// Why a machine may be unable to count a metric.
#[derive(PartialEq)]
pub enum Lack {
    /// A package or a permission, which CI provides. Under `OPMETER_REQUIRE_ALL`, lacking it is a failure.
    Installable,
    Hardware,
}

/// Skips the rest of the test if this machine cannot count these metrics.
pub fn need_metric(metrics: &str, lack: Lack) {
    if let Err(why) = Profiler::new(Config::new().metrics([metrics]).strict(true)) {
        skip(&why.to_string(), lack);
    }
}

pub fn skip(why: &str, lack: Lack) -> ! {
    assert!(lack == Lack::Hardware || std::env::var_os("OPMETER_REQUIRE_ALL").is_none(), "{why}");
    print!("{why}");
    std::io::Write::flush(&mut std::io::stdout()).unwrap();
    std::process::exit(SKIPPED);
}

pub fn run(tests: Vec<Test>) -> ExitCode {
    if let Ok(name) = std::env::var(ONLY) {
        (tests.iter().find(|test| test.name == name).unwrap().body)();
        return ExitCode::SUCCESS;
    }
    let trials =
        tests.into_iter().map(|test| Trial::ignorable_test(test.name, move || in_a_child(test.name))).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn in_a_child(name: &str) -> Result<Completion, Failed> {
    let output = Command::new(std::env::current_exe()?).env(ONLY, name).output()?;
    match output.status.code() {
        Some(0) => Ok(Completion::Completed),
        Some(SKIPPED) => Ok(Completion::ignored_with(String::from_utf8_lossy(&output.stdout))),
        _ => Err(format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr)).into()),
    }
}
