//! Keeping the peaks in a file, so that a machine is measured once after each boot.

use atomic_write_file::AtomicWriteFile;
use opmeter_core::report::Peaks;
use opmeter_core::usable_cpus;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Serialize, Deserialize)]
struct Stored {
    machine: String,
    peaks: Peaks,
}

fn path(threads: u32) -> Option<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let all_caches = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let own = variable("OPMETER_CACHE").or_else(|| Some(all_caches()?.join("opmeter")))?;
    Some(own.join("peaks").join(format!("{threads}.json")))
}

/// A home folder may be shared by machines, or be baked into an image. Each boot of each machine has an id of its own.
fn machine() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("opmeter {} on {} CPUs of boot {}", env!("CARGO_PKG_VERSION"), usable_cpus().count(), boot.trim()))
}

/// A file that is damaged, or is of another machine, is as good as none.
pub fn load(threads: u32) -> Option<Peaks> {
    let Stored { machine: its_machine, peaks } = serde_json::from_slice(&std::fs::read(path(threads)?).ok()?).ok()?;
    let mut rates = peaks.levels.iter().flat_map(|level| [level.read, level.read_write]).chain([peaks.gflops]);
    let is_whole = peaks.levels.last().is_some_and(|memory| memory.bytes.is_none()) && rates.all(|rate| rate > 0.0);
    (its_machine == machine()? && peaks.threads == threads && is_whole).then_some(peaks)
}

/// If the file cannot be written, the next process measures again.
pub fn save(peaks: &Peaks) -> Option<()> {
    let path = path(peaks.threads)?;
    std::fs::create_dir_all(path.parent()?).ok()?;
    let mut file = AtomicWriteFile::open(path).ok()?;
    serde_json::to_writer(&mut file, &Stored { machine: machine()?, peaks: peaks.clone() }).ok()?;
    file.commit().ok()
}
