//! Running each check in a process of its own, so that a crash or a hang is reported and not shared.

use super::suite::{CHECKS, Check, Finding};
use crate::output::print;
use anyhow::{Context, Result};
use opmeter_sdk::host::Plugin;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Marks the child's own line among whatever the plugin prints.
const MARK: &str = "opmeter-check:";

pub fn check(library: &Path, timeout: u64, itself: &[OsString]) -> Result<u8> {
    let mut failures = 0;
    for (at, (name, _)) in CHECKS.iter().enumerate() {
        let (passed, detail) = in_child(library, name, Duration::from_secs(timeout), itself)?;
        print(&format!(
            "{:6}  {name:15}  {}\n",
            if passed { "ok" } else { "FAILED" },
            opmeter_report::printable(&detail)
        ))?;
        failures += usize::from(!passed);
        // Nothing else can work unless the plugin loads and declares its metrics.
        if !passed && at < 2 {
            break;
        }
    }
    print(&if failures == 0 {
        "\nThe plugin passed every check.\n".into()
    } else {
        format!("\nThe plugin failed {failures} of the checks.\n")
    })?;
    Ok(u8::from(failures > 0))
}

fn in_child(library: &Path, name: &str, timeout: Duration, itself: &[OsString]) -> Result<(bool, String)> {
    // A file, since a full pipe would stop a talkative plugin.
    let output = tempfile::NamedTempFile::new()?;
    let mut command = Command::new(&itself[0]);
    command
        .args(&itself[1..])
        .args(["plugin", "check", "--only", name, "--"])
        .arg(library)
        .stdin(Stdio::null())
        .stdout(output.reopen()?);
    let (mut child, began) = (command.spawn().context("cannot start a process for the check")?, Instant::now());
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if began.elapsed() > timeout {
            child.kill().and_then(|()| child.wait())?;
            return Ok((false, format!("it hung: no answer in {} s", timeout.as_secs())));
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    Ok(match String::from_utf8_lossy(&std::fs::read(output.path())?).rsplit_once(MARK) {
        Some((_, detail)) if status.code().is_some() => {
            (status.success(), detail.lines().next().unwrap_or_default().into())
        }
        _ => (false, format!("it crashed, with {status}")),
    })
}

/// A file of Python can have several collectors.
fn check_each(plugins: &[Plugin], check: Check) -> Finding {
    if let [only] = plugins {
        return check(only);
    }
    let mut details = Vec::new();
    for plugin in plugins {
        details.push(check(plugin).map_err(|why| format!("`{}`: {why}", plugin.name))?);
    }
    details.dedup();
    Ok(details.join("; "))
}

pub fn check_one(library: &Path, name: &str) -> Result<u8> {
    let (_, check) = CHECKS.iter().find(|check| check.0 == name).context("there is no such check")?;
    let result = opmeter_core::load_plugin(library)
        .map_err(|why| why.to_string())
        .and_then(|plugins| check_each(&plugins, *check));
    let (Ok(detail) | Err(detail)) = &result;
    print(&format!("{MARK}{detail}\n")).map(|()| u8::from(result.is_err()))
}
