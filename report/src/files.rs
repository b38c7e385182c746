//! Files in and out.

use crate::json::{Document, LIMIT};
use atomic_write_file::AtomicWriteFile;
use opmeter_core::{Error, ErrorKind, Result};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

fn unreadable(origin: &str, why: String) -> Error {
    Error::new(ErrorKind::Report, format!("cannot read {origin}: {why}"))
}

impl Document {
    /// Reads a file.
    pub fn load(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        Self::parse(&opmeter_core::read_text(path, LIMIT).map_err(|why| unreadable(&origin, why))?, &origin)
    }

    /// Reads JSON. `origin` names it in errors.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        crate::json::read(text).map_err(|why| unreadable(origin, why))
    }
}

fn unwritable(path: &Path, why: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write {}: {why}", path.display()))
}

/// A device or a pipe is written to, and never replaced.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|about| !about.is_file() && !about.is_dir())
}

/// The new file has no name until it is whole, so that neither Ctrl-C nor a full disk leaves a part of it.
fn open_unnamed(path: &Path) -> io::Result<AtomicWriteFile> {
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if path.exists() {
        std::fs::OpenOptions::new().write(true).open(path)?;
    }
    AtomicWriteFile::open(path.canonicalize().unwrap_or(path.into()))
}

/// Finds out, before any work, whether a file can be written.
pub fn check_writable(path: &Path) -> Result<()> {
    if is_stream(path) { Ok(()) } else { open_unnamed(path).map(drop).map_err(|why| unwritable(path, why)) }
}

/// For the second report to one path and those after it: `r.json` becomes `r.2.json`.
pub fn numbered(path: &Path, number: usize) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extension) =
        name.split_at(name.len() - crate::format::extension(&name).map_or(0, |known| known.1.len()));
    if number < 2 { path.into() } else { path.with_file_name(format!("{stem}.{number}{extension}")) }
}

/// Writes a file whole or not at all.
pub fn write_whole(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        if is_stream(path) {
            return std::fs::write(path, content);
        }
        let mut file = open_unnamed(path)?;
        file.write_all(content)?;
        file.commit()
    };
    write().map_err(|why| unwritable(path, why))
}
