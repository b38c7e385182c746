//! The library through which a program's llama.cpp comes to load opmeter. Its source is `cli/preload/preload.c`.

use crate::invocation::Invocation;
use opmeter_recording::Folder;
use rustix::fs::{StatVfsMountFlags, statvfs};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// `_startup.py` knows this name too.
pub const FILE: &str = "opmeter-preload.so";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
/// The name under which the preloaded library looks for opmeter's own in the recording's folder.
const OPMETER: &str = "libopmeter.so";

/// Why nothing can be preloaded, where `write` gives `None`.
pub const UNUSABLE_FOLDER: &str =
    "no library can be preloaded from TMPDIR, since it is mounted `noexec` or has a space or a colon in its path";

/// Writes it into `root`, and returns its path.
pub fn write(root: &Path, folder: &Folder, invocation: &Invocation) -> io::Result<Option<PathBuf>> {
    // The dynamic linker would complain on the standard error of every process.
    let is_split = root.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte));
    if is_split || statvfs(root)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Ok(None);
    }
    if let Some(opmeter) = opmeter_library(invocation) {
        std::os::unix::fs::symlink(opmeter, folder.0.join(OPMETER))?;
    }
    std::fs::write(root.join(FILE), LIBRARY)?;
    Ok(Some(root.join(FILE)))
}

/// That of the Python package, or the one that cargo builds beside the binary.
fn opmeter_library(invocation: &Invocation) -> Option<PathBuf> {
    match invocation {
        Invocation::Binary(path) => Some(path.with_file_name(OPMETER)),
        Invocation::Package { python, .. } => {
            let files = python.package.join("_native").read_dir().ok()?.flatten();
            files.map(|file| file.path()).find(|path| path.extension() == Some("so".as_ref()))
        }
    }
}
