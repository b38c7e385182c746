//! The temporary folder and the environment through which a program's Pythons come to load opmeter.

use crate::invocation::Python;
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
    _root: TempDir,
}

fn allow(path: &Path, mode: u32) -> std::io::Result<()> {
    set_permissions(path, Permissions::from_mode(mode))
}

impl Environment {
    /// `python` has the package that the program's Pythons are to load. Without it, they need their own.
    pub fn new(instructions: &Instructions, python: Option<&Python>) -> Result<Self> {
        Self::make(instructions, python).context("cannot make a temporary folder for the recording")
    }

    fn make(instructions: &Instructions, python: Option<&Python>) -> Result<Self> {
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
        allow(&site, 0o755)?;
        allow(&folder.0, 0o1733)?;
        allow(root.path(), 0o711)?;
        Ok(Self { folder, site, _root: root })
    }

    /// The command gets the environment that this process started with, since the Python that it may run in changes
    /// that: it sets `LC_CTYPE` under the C locale, and it runs the user's `sitecustomize`.
    pub fn apply_to(&self, command: &mut Command) -> Result<()> {
        let mut variables = Process::myself()?.environ().context("cannot read this process's environment")?;
        for (name, value) in command.get_envs() {
            variables.extend(value.map(|value| (name.into(), value.into())));
        }
        let mut path = self.site.clone().into_os_string();
        if let Some(own) = variables.get(OsStr::new("PYTHONPATH")).filter(|own| !own.is_empty()) {
            path.extend([OsStr::new(":"), own]);
        }
        command.env_clear().envs(variables).env("PYTHONPATH", path).env(VARIABLE, &self.folder.0);
        Ok(())
    }
}
