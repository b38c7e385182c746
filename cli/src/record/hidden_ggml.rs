//! Finding copies of ggml that opmeter cannot follow: those that are linked statically, or loaded with no preloading.

use super::preload;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The name of a variable that ggml's scheduler reads. Unlike a symbol, it is in a stripped program too. It is in two
/// pieces, so that opmeter's own files do not have it.
const MARK: [&str; 2] = ["GGML_SCHED", "_DEBUG"];
/// How the names of ggml's own libraries begin, and those of the libraries that may have it linked into them.
const SHARED: &str = "libggml";
const USERS: [&str; 2] = ["libllama", "libwhisper"];

#[derive(Default)]
pub struct HiddenGgml {
    /// The files that may have ggml in them, each with the processes that had it mapped. They are searched only when
    /// a report is due.
    suspects: BTreeMap<PathBuf, BTreeSet<u32>>,
    /// The programs that have ggml's libraries, but not the preloaded one.
    not_preloaded: BTreeSet<PathBuf>,
}

fn is_named(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes()))
}

fn has_ggml(path: &Path) -> bool {
    // SAFETY: the file is only searched, and one that a process has run is not written to in place.
    let contents = std::fs::File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    contents.is_ok_and(|it| it.starts_with(b"\x7fELF") && memchr::memmem::find(&it, MARK.concat().as_bytes()).is_some())
}

impl HiddenGgml {
    /// For the command itself, which may end before it is first looked at.
    pub fn add_command(&mut self, process: u32, command: &OsStr) {
        let search_path = std::env::var_os("PATH").filter(|_| !command.as_bytes().contains(&b'/')).unwrap_or_default();
        if let Some(path) = std::env::split_paths(&search_path).map(|it| it.join(command)).find(|it| it.is_file()) {
            self.suspects.entry(path.canonicalize().unwrap_or(path)).or_default().insert(process);
        }
    }

    pub fn add_process(&mut self, process: u32, program: &Path, mapped: &[&Path]) {
        let has = |start: &str| mapped.iter().any(|path| is_named(path, start));
        if has(SHARED) {
            self.not_preloaded.extend((!has(preload::FILE)).then(|| program.into()));
            return;
        }
        let libraries = mapped.iter().copied().filter(|path| USERS.iter().any(|start| is_named(path, start)));
        for path in libraries.chain([program]) {
            self.suspects.entry(path.into()).or_default().insert(process);
        }
    }

    /// `is_preloading` is whether the command was given the preloaded library.
    pub fn problems(&self, is_preloading: bool, was_profiled: impl Fn(u32) -> bool) -> Vec<String> {
        let mut problems = Vec::new();
        for (path, processes) in &self.suspects {
            if !processes.iter().all(|&process| was_profiled(process)) && has_ggml(path) {
                problems.push(format!(
                    "{} was not profiled, because its ggml is linked statically; use a build with shared libraries, as \
                     conda-forge's is, or build it with -DBUILD_SHARED_LIBS=ON",
                    path.display()
                ));
            }
        }
        let cause = if is_preloading {
            "it was started without the LD_PRELOAD that opmeter had set"
        } else {
            preload::UNUSABLE_FOLDER
        };
        for program in &self.not_preloaded {
            problems.push(format!("the ggml of {} was not profiled: {cause}", program.display()));
        }
        problems
    }
}
