//! Running a command under Valgrind.

use crate::output::tell;
use anyhow::{Context, Result, bail};
use opmeter_core::Settings;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use tempfile::TempDir;

pub const INSTALL_VALGRIND: &str = "install Valgrind (`apt install valgrind`)";

/// A command that may be run under callgrind.
pub struct Launch {
    pub command: Command,
    /// Valgrind's files, if it is used.
    simulation: Option<TempDir>,
}

impl Launch {
    /// With `simulated`, it runs under callgrind with those settings' caches.
    pub fn new(words: &[OsString], simulated: Option<&Settings>) -> Result<Self> {
        let Some(settings) = simulated else {
            let mut command = Command::new(&words[0]);
            command.args(&words[1..]);
            return Ok(Self { command, simulation: None });
        };
        let folder = tempfile::tempdir().context("cannot make a folder for Valgrind's files")?;
        let mut command = opmeter_sim::valgrind(folder.path(), |key| Some(settings.collectors.get("sim")?.get(key)?))?;
        // Valgrind runs one thread at a time, so a spinning worker would add counts at random.
        let one_thread = ["TVM_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"].map(|name| (name, "1"));
        for (name, value) in one_thread.into_iter().chain([("PYTHONHASHSEED", "0")]) {
            command.env(name, std::env::var_os(name).unwrap_or(value.into()));
        }
        command.args(words);
        Ok(Self { command, simulation: Some(folder) })
    }

    pub fn spawn(&mut self) -> Result<Child> {
        let child = self.command.spawn();
        if self.simulation.is_none() {
            return child.with_context(|| format!("cannot start `{}`", self.command.get_program().display()));
        }
        let child = child.with_context(|| format!("--simulate cannot start `valgrind`; {INSTALL_VALGRIND}"))?;
        tell("note", "running under Valgrind, which takes 50 to 1,000 times as long");
        Ok(child)
    }

    /// Fails with Valgrind's own words if the command crashed under it.
    pub fn check(&self, status: ExitStatus) -> Result<()> {
        let is_crash = |signal: &i32| ![libc::SIGINT, libc::SIGTERM, libc::SIGHUP].contains(signal);
        if let Some(folder) = self.simulation.as_ref().filter(|_| status.signal().filter(is_crash).is_some()) {
            let log = std::fs::read_to_string(folder.path().join("log")).unwrap_or_default();
            bail!("the run under Valgrind ended with {status}: {}", log.lines().take(8).collect::<Vec<_>>().join(" "))
        }
        Ok(())
    }
}
