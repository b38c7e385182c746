//! How opmeter itself was started: as the binary, or through the Python package.

use std::ffi::OsString;
use std::path::PathBuf;

/// The Python that the package is installed in.
pub struct Python {
    /// Its executable, and then the flags that it was started with.
    pub interpreter: Vec<OsString>,
    /// The folder of the package `opmeter`.
    pub package: PathBuf,
}

/// How the command was started.
pub enum Invocation {
    /// As the binary at this path.
    Binary(PathBuf),
    /// Through the Python package.
    Package {
        /// Where it runs.
        python: Python,
        /// Whether it is `python -m opmeter`, which takes a script in the place of a command.
        takes_scripts: bool,
    },
}

impl Invocation {
    pub(crate) fn python(&self) -> Option<&Python> {
        match self {
            Self::Binary(_) => None,
            Self::Package { python, .. } => Some(python),
        }
    }

    /// The words that run a module of the package. `-P` keeps the working directory's files from replacing a module.
    pub(crate) fn python_module(&self, module: &str) -> Vec<OsString> {
        let python = self.python().map_or("python3".into(), |python| python.interpreter[0].clone());
        vec![python, "-P".into(), "-m".into(), module.into()]
    }

    /// The words that start this program again.
    pub(crate) fn itself(&self) -> Vec<OsString> {
        match self {
            Self::Binary(path) => vec![path.into()],
            Self::Package { .. } => self.python_module("opmeter"),
        }
    }
}
