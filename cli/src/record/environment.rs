//! The temporary folder and the environment through which a program's processes come to load opmeter.

use super::preload;
use crate::invocation::Invocation;
use anyhow::{Context, Result};
use opmeter_recording::{Folder, Instructions, VARIABLE};
use procfs::process::Process;
use std::ffi::OsStr;
use std::fs::{Permissions, set_permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const STARTUP: &str = include_str!("../../../python/opmeter/_startup.py");

/// A server's workers may run as another user. So others can read what is here and can add files to the recording's
/// folder, but only if they have its name, which is random and is only in the program's environment.
pub struct Environment {
    pub folder: Folder,
    /// What goes on `PYTHONPATH`.
    site: PathBuf,
    /// What goes on `LD_PRELOAD`.
    preloaded: Option<PathBuf>,
    root: TempDir,
}

fn allow(path: &Path, mode: u32) -> std::io::Result<()> {
    set_permissions(path, Permissions::from_mode(mode))
}

impl Environment {
    /// The program's Pythons load the package that `invocation` names. If it names none, they need their own.
    pub fn new(instructions: &Instructions, invocation: &Invocation) -> Result<Self> {
        Self::make(instructions, invocation).context("cannot make a temporary folder for the recording")
    }

    fn make(instructions: &Instructions, invocation: &Invocation) -> Result<Self> {
        let python = invocation.python();
        let root = tempfile::Builder::new().prefix("opmeter-").tempdir()?;
        let folder = Folder(tempfile::Builder::new().prefix("").rand_bytes(24).tempdir_in(&root)?.keep());
        folder.write_instructions(instructions)?;
        let site = root.path().join("site");
        std::fs::create_dir(&site)?;
        std::fs::write(site.join("sitecustomize.py"), STARTUP)?;
        std::fs::write(site.join("package"), python.map_or(&[][..], |python| python.package.as_os_str().as_bytes()))?;
        for entry in site.read_dir()?.chain(folder.0.read_dir()?) {
            allow(&entry?.path(), 0o644)?;
        }
        // `python -m opmeter` numbers a script's reports, and a script that also uses llama.cpp must keep its numbers.
        let is_of_script = instructions.parent_of_script.is_some();
        let preloaded = if is_of_script { None } else { preload::write(root.path(), &folder, invocation)? };
        if let Some(library) = &preloaded {
            allow(library, 0o644)?;
        }
        allow(&site, 0o755)?;
        allow(&folder.0, 0o1733)?;
        allow(root.path(), 0o711)?;
        Ok(Self { folder, site, preloaded, root })
    }

    pub fn is_preloading(&self) -> bool {
        self.preloaded.is_some()
    }

    /// Removes all but the preloaded library, for processes that outlive the command. Without it, the dynamic linker
    /// would complain in each program that they start.
    pub fn leave_preloaded_library(mut self) {
        let is_emptied = [&self.folder.0, &self.site].map(std::fs::remove_dir_all).iter().all(Result::is_ok);
        self.root.disable_cleanup(is_emptied && self.preloaded.is_some());
    }

    /// The command gets the environment that this process started with, since the Python that it may run in changes
    /// that: it sets `LC_CTYPE` under the C locale, and it runs the user's `sitecustomize`.
    pub fn apply_to(&self, command: &mut Command) -> Result<()> {
        let mut variables = Process::myself()?.environ().context("cannot read this process's environment")?;
        for (name, value) in command.get_envs() {
            variables.extend(value.map(|value| (name.into(), value.into())));
        }
        for (name, first) in [("PYTHONPATH", Some(&self.site)), ("LD_PRELOAD", self.preloaded.as_ref())] {
            let Some(mut list) = first.map(|first| first.clone().into_os_string()) else { continue };
            if let Some(own) = variables.get(OsStr::new(name)).filter(|own| !own.is_empty()) {
                list.extend([OsStr::new(":"), own]);
            }
            variables.insert(name.into(), list);
        }
        command.env_clear().envs(variables).env(VARIABLE, &self.folder.0);
        Ok(())
    }
}
