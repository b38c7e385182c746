//! The `OPMETER_` environment variables. One that is empty counts as not set.

use super::settings::{Settings, split_metrics};
use crate::error::Result;
use crate::fail;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub fn config_file() -> Option<PathBuf> {
    variable("OPMETER_CONFIG").map(PathBuf::from)
}

/// Takes from the environment whatever is not set yet.
pub fn fill(settings: &mut Settings) -> Result<()> {
    if settings.metrics.is_none() {
        settings.metrics = variable("OPMETER_METRICS").map(|list| split_metrics(&list.to_string_lossy()));
    }
    if settings.output.is_none() {
        settings.output = variable("OPMETER_OUTPUT").map(PathBuf::from);
    }
    if settings.plugins.is_none()
        && let Some(list) = variable("OPMETER_PLUGIN_PATH")
    {
        settings.plugins = Some(libraries_in(&list)?);
    }
    Ok(())
}

/// The libraries in a list like `PATH`, whose items are files or folders of `.so` files.
fn libraries_in(list: &OsStr) -> Result<Vec<PathBuf>> {
    let mut libraries = Vec::new();
    for item in std::env::split_paths(list).filter(|item| !item.as_os_str().is_empty()) {
        if !item.is_dir() {
            libraries.push(item);
            continue;
        }
        let Ok(entries) = item.read_dir() else {
            fail!(Plugin, "cannot read {}, which is in OPMETER_PLUGIN_PATH", item.display())
        };
        let from = libraries.len();
        libraries
            .extend(entries.flatten().map(|entry| entry.path()).filter(|path| path.extension() == Some("so".as_ref())));
        libraries[from..].sort();
    }
    Ok(libraries)
}
