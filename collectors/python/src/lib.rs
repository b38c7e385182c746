//! Collectors that are written in Python. Not a public interface.
//!
//! To the host, each is a plugin with the same C table as any other. `hosting` runs the Python half of this crate, in
//! the `interpreter` of the process or in one that is started for it; a `reader` calls the `hooks`.

mod api;
mod declared;
mod gate;
mod hooks;
mod hosting;
mod interpreter;
mod object;
mod reader;

use declared::Declared;
use hooks::Hooks;
use hosting::{Hosting, IS_ENDING};
use object::{Gil, Kept};
use opmeter_sdk::host::{Plugin, Seed};
use opmeter_sdk::{Collector, Context, Cost, Error, Notes, Result, Setup, entry};
use reader::PythonReader;
use serde::Deserialize;
use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// The collectors of a file, which is run once in a process. `path` is absolute, with no links.
pub fn load_file(path: &Path) -> Result<Vec<Plugin>, String> {
    load(c"load_file", path.as_os_str().as_bytes(), Measured::AsAPlugin)
}

/// The collector that the Python package knows by this number.
pub fn load_object(number: u64) -> Result<Vec<Plugin>, String> {
    load(c"load_object", number.to_string().as_bytes(), Measured::Always)
}

/// When a collector's metrics are measured, if none of them is named.
#[derive(Clone, Copy, PartialEq)]
enum Measured {
    /// When no other metric is named either.
    AsAPlugin,
    /// Whoever passes the object to a profiler wants it.
    Always,
}

/// A `Source` of `_hosting.py`.
struct Source {
    object: Kept,
    measured: Measured,
}

#[derive(Deserialize)]
struct AboutSource {
    name: String,
    about: String,
    options: Vec<[String; 3]>,
    wants_call: bool,
}

fn load(function: &CStr, argument: &[u8], measured: Measured) -> Result<Vec<Plugin>, String> {
    let hosting = Hosting::get()?;
    let gil = Gil::take(hosting.interpreter).ok_or(IS_ENDING)?;
    let sources = hosting.module(&gil).ask(function, argument).map_err(|exception| hosting.cause(&gil, exception))?;
    let mut plugins = Vec::new();
    for source in sources.items() {
        let AboutSource { name, about, options, wants_call } = hosting.description(&gil, &source)?;
        let entry = if wants_call { entry!(Python<true>) } else { entry!(Python<false>) };
        let mut plugin = Plugin::seeded(entry, Arc::new(Source { object: source.keep(), measured }))?;
        (plugin.name, plugin.description, plugin.options) = (name, about, options);
        plugins.push(plugin);
    }
    Ok(plugins)
}

/// The function table of all collectors in Python whose hooks take the call, or of all whose hooks do not.
struct Python<const WANTS_CALL: bool>(Arc<Hooks>);

impl<const WANTS_CALL: bool> Collector for Python<WANTS_CALL> {
    const NAME: &str = "python";
    const COST: Cost = Cost::Heavy;
    const READS_SITE: bool = WANTS_CALL;
    type Reader = PythonReader;

    fn create(setup: &mut Setup) -> Result<Self> {
        // SAFETY: only `load` makes plugins of this table, and it seeds each. The seed lasts for `create`.
        let seed = unsafe { &*std::ptr::with_exposed_provenance::<Seed>(setup.seed()) };
        let subject: &dyn std::any::Any = &*seed.subject;
        let source = subject.downcast_ref::<Source>().context("it was not loaded from Python")?;
        let hooks = create_hooks(source, &serde_json::to_vec(&seed.options)?, setup.notes()).map_err(Error::msg)?;
        let is_named = hooks.metrics.iter().any(|metric| setup.is_named(&metric.name));
        for metric in hooks.metrics.iter().map(Declared::metric) {
            setup.declare(if source.measured == Measured::Always && !is_named { metric.always() } else { metric });
        }
        Ok(Self(Arc::new(hooks)))
    }

    fn reader(&self) -> Result<PythonReader> {
        Ok(PythonReader::new(Arc::clone(&self.0)))
    }
}

fn create_hooks(source: &Source, options: &[u8], notes: Notes) -> Result<Hooks, String> {
    let hosting = Hosting::get()?;
    let gil = Gil::take(hosting.interpreter).ok_or(IS_ENDING)?;
    let object = source.object.get(&gil).ask(c"create", options).map_err(|exception| hosting.cause(&gil, exception))?;
    Hooks::new(hosting, &gil, object, notes)
}
