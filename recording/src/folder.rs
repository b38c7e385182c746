//! The folder through which `opmeter record` and the program's processes talk.

use opmeter_core::{Error, ErrorKind, Report, Result, Settings};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{remove_file, rename};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The environment variable that holds the folder's path. The Python package knows it too.
pub const VARIABLE: &str = "OPMETER_RECORDING";
const INSTRUCTIONS: &str = "instructions";
const PART: &str = "part";
/// The extension of a file with one line about what could not be profiled. The Python package writes those too.
const PROBLEM: &str = "problem";
/// The extension of a link whose target says why a part could not be saved. It needs no space and no descriptor.
const UNSAVED: &str = "unsaved";

/// What each process is to do.
#[derive(Clone, Serialize, Deserialize)]
pub struct Instructions {
    /// The version of opmeter that is recording. Each process must have the same, since these files have no stable format.
    pub version: String,
    /// What to measure.
    pub settings: Settings,
    /// The process id of `python -m opmeter`. Its direct child gets a report for each session, even of the same model.
    pub parent_of_script: Option<u32>,
    /// Whether to save every second. A simulator would count that work as the program's.
    pub saves_periodically: bool,
}

/// What one profiler of one process has measured.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub process: u32,
    /// Whether it was saved because the process was ending.
    pub is_final: bool,
    /// Why runs go unseen under its executor, if that has one cause.
    pub cause_of_unseen: Option<String>,
    pub report: Report,
}

/// What tells one save of a part from the next.
#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    inode: u64,
    modified: Option<SystemTime>,
    length: u64,
}

/// A recording's folder.
#[derive(Clone)]
pub struct Folder(pub PathBuf);

fn failure(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot use {}: {why}", path.display()))
}

impl Folder {
    /// Call it before the program starts.
    pub fn write_instructions(&self, instructions: &Instructions) -> Result<()> {
        let path = self.0.join(INSTRUCTIONS);
        write_json(&path, instructions).map_err(|why| failure(&path, why))
    }

    pub(crate) fn instructions(&self) -> Result<Instructions> {
        read_json(&self.0.join(INSTRUCTIONS))
    }

    /// Replaces the part with this number, whole or not at all.
    pub(crate) fn write_part(&self, number: u64, part: &Part) -> io::Result<()> {
        let unfinished = self.0.join(format!("{number:020}-{}", part.process));
        let written = write_json(&unfinished, part).and_then(|()| rename(&unfinished, unfinished.with_extension(PART)));
        // If these fail too, the earlier part still says that runs may be missing.
        let _ = remove_file(unfinished.with_extension(UNSAVED));
        if let Err(why) = &written {
            let _ = remove_file(&unfinished);
            let _ = symlink(why.to_string(), unfinished.with_extension(UNSAVED));
        }
        written
    }

    /// Why the last save failed, by process id.
    pub(crate) fn unsaved(&self) -> Result<BTreeMap<u32, String>> {
        let cause = |link: &PathBuf| {
            let (_, process) = link.file_stem()?.to_str()?.split_once('-')?;
            Some((process.parse().ok()?, link.read_link().ok()?.display().to_string()))
        };
        Ok(self.files(UNSAVED)?.iter().filter_map(cause).collect())
    }

    pub(crate) fn write_problem(&self, number: u64, text: &str) -> io::Result<()> {
        std::fs::write(self.0.join(format!("{number:020}-{}.{PROBLEM}", std::process::id())), text)
    }

    /// In the order of their numbers.
    fn files(&self, extension: &str) -> Result<Vec<PathBuf>> {
        let entries = self.0.read_dir().map_err(|why| failure(&self.0, why))?;
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension() == Some(extension.as_ref()));
        paths.sort();
        Ok(paths)
    }

    pub(crate) fn parts(&self) -> Result<Vec<Result<Part>>> {
        Ok(self.files(PART)?.iter().map(|path| read_json(path)).collect())
    }

    /// The file of each part, in the order of their numbers, with its version now.
    pub(crate) fn part_versions(&self) -> Result<Vec<(PathBuf, Version)>> {
        let mut versions = Vec::new();
        for path in self.files(PART)? {
            if let Ok(about) = path.metadata() {
                versions
                    .push((path, Version { inode: about.ino(), modified: about.modified().ok(), length: about.len() }));
            }
        }
        Ok(versions)
    }

    pub(crate) fn read_part(path: &Path) -> Result<Part> {
        read_json(path)
    }

    pub(crate) fn problems(&self) -> Result<Vec<String>> {
        Ok(self.files(PROBLEM)?.iter().filter_map(|path| std::fs::read_to_string(path).ok()).collect())
    }
}

fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(1 << 16, std::fs::File::create(path)?);
    serde_json::to_writer(&mut file, value)?;
    file.flush()
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&std::fs::read(path).map_err(|why| failure(path, why))?).map_err(|why| failure(path, why))
}
