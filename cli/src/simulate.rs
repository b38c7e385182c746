//! Running a command again under Valgrind.

use anyhow::{Context, Result, bail};
use opmeter_core::Settings;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;

pub const INSTALL_VALGRIND: &str = "install Valgrind (`apt install valgrind`)";

/// Runs `command` under callgrind with the config's caches, and returns its exit status.
pub fn simulate(settings: &Settings, command: &[OsString]) -> Result<u8> {
    let folder = tempfile::tempdir().context("cannot make a folder for Valgrind's files")?;
    let mut valgrind = opmeter_sim::valgrind(folder.path(), |key| Some(settings.collectors.get("sim")?.get(key)?))?;
    // Valgrind runs one thread at a time, so a spinning worker would add counts at random.
    for (name, value) in [("TVM_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1"), ("PYTHONHASHSEED", "0")] {
        valgrind.env(name, std::env::var_os(name).unwrap_or(value.into()));
    }
    let mut child = valgrind
        .args(command)
        .spawn()
        .with_context(|| format!("--simulate cannot start `valgrind`; {INSTALL_VALGRIND}"))?;
    crate::output::tell("note", "running under Valgrind, which takes 50 to 1,000 times as long");
    // Ctrl-C reaches the child too. This process outlives it, to remove the folder.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    let status = child.wait()?;
    match (status.code(), status.signal()) {
        (Some(code), _) => Ok(code as u8),
        (_, Some(libc::SIGINT)) => Ok(130),
        _ => {
            let log = std::fs::read_to_string(folder.path().join("log")).unwrap_or_default();
            bail!("the run under Valgrind ended with {status}: {}", log.lines().take(8).collect::<Vec<_>>().join(" "))
        }
    }
}
