//! The most memory that a call holds at any moment, from the kernel's high-water mark of the process.

use opmeter_sdk::{Context, Result};
use std::fs::OpenOptions;
use std::io::Write;

const STATUS: &str = "/proc/self/status";
const CLEAR: &str = "/proc/self/clear_refs";
/// Written to `CLEAR`, it lowers the mark to what is resident now.
const RESET_MARK: &[u8] = b"5";

/// The resident bytes of one open call.
struct Open {
    at_start: u64,
    most: u64,
}

/// One thread's open calls, outermost first. Each call resets the one mark, so those around it keep their own.
#[derive(Default)]
pub struct PeakReader(Vec<Open>);

/// Why it cannot be measured here, if it cannot.
pub fn obstacle() -> Option<String> {
    let cannot_reset =
        OpenOptions::new().write(true).open(CLEAR).err().map(|why| format!("{CLEAR} cannot be written ({why})"));
    cannot_reset.or_else(|| high_water_mark().err().map(|why| why.to_string()))
}

fn high_water_mark() -> Result<u64> {
    let status = std::fs::read_to_string(STATUS)?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    Ok(1024 * kibibytes.context("the kernel keeps no high-water mark of the process's memory")?)
}

impl PeakReader {
    pub fn start(&mut self) -> Result<()> {
        self.raise_open_calls()?;
        // What malloc kept from an earlier call is resident already, so a temporary in it would read as nothing.
        #[cfg(target_env = "gnu")]
        // SAFETY: it has no preconditions.
        unsafe {
            libc::malloc_trim(0);
        }
        OpenOptions::new().write(true).open(CLEAR)?.write_all(RESET_MARK)?;
        let at_start = high_water_mark()?;
        self.0.push(Open { at_start, most: at_start });
        Ok(())
    }

    /// The bytes by which the call that ends was above its start, at most.
    pub fn stop(&mut self) -> Result<u64> {
        self.raise_open_calls()?;
        let ended = self.0.pop().context("no call is open")?;
        Ok(ended.most - ended.at_start)
    }

    pub fn cancel(&mut self) {
        self.0.pop();
    }

    fn raise_open_calls(&mut self) -> Result<()> {
        let mark = high_water_mark()?;
        for open in &mut self.0 {
            open.most = open.most.max(mark);
        }
        Ok(())
    }
}
