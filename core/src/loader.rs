//! Finding collectors: plugins that the user named, then the bundled ones.

use crate::config::Settings;
use crate::{Error, ErrorKind, Result, fail, suggestion};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use opmeter_sdk::Entry;
use opmeter_sdk::abi::{OPMETER_ABI_MAJOR, OPMETER_ABI_MINOR, OpmeterEntry};
use opmeter_sdk::host::Plugin;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// A collector that a front end registers with `inventory`. A lower rank is asked first.
pub struct Bundled {
    /// Its place in the fixed order.
    pub rank: u32,
    /// Its entry function.
    pub entry: Entry,
}

inventory::collect!(Bundled);

/// A collector, and where it came from.
pub struct Loaded {
    pub plugin: Plugin,
    /// For messages: `plugin PATH` or `collector NAME`.
    pub origin: String,
    /// Whether the user named its file.
    pub is_file: bool,
    pub options: Vec<(String, String)>,
}

impl Loaded {
    pub fn error(&self, why: &str) -> Error {
        Error::new(ErrorKind::Plugin, format!("cannot use {}: {why}", self.origin))
    }
}

/// Loads and checks a plugin. The library is never unloaded: threads may still hold its thread-locals.
pub fn load_plugin(path: &Path) -> Result<Plugin> {
    let load = || {
        // An absolute path keeps the dynamic linker from searching for a file that the user did not name.
        let absolute = path.canonicalize().map_err(|why| why.to_string())?;
        // SAFETY: plugins are trusted code, named by the user.
        let library = unsafe { Library::open(Some(&absolute), RTLD_NOW | RTLD_LOCAL) }.map_err(|why| {
            let cause = std::error::Error::source(&why).map_or_else(|| why.to_string(), ToString::to_string);
            let cause = cause.trim_start_matches(&format!("{}: ", absolute.display()));
            format!("it does not load as a shared library for {} ({cause})", std::env::consts::ARCH)
        })?;
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: this symbol has this type in every version of the ABI, and the library stays loaded.
        unsafe {
            let entry = library.get::<OpmeterEntry>("opmeter_plugin_entry");
            let entry = entry.map_err(|_| "it does not export `opmeter_plugin_entry`, so it is no opmeter plugin")?;
            Plugin::new(entry(OPMETER_ABI_MAJOR, OPMETER_ABI_MINOR))
        }
    };
    load().map_err(|why| Error::new(ErrorKind::Plugin, format!("cannot use plugin {}: {why}", path.display())))
}

/// The libraries in a list like `PATH`, whose items are files or folders of `.so` files.
pub fn libraries_in(list: &OsStr) -> Result<Vec<PathBuf>> {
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

/// Every collector, in the order in which they are offered names, each with its checked options.
pub fn load_all(settings: &Settings) -> Result<Vec<Loaded>> {
    let mut all = Vec::<Loaded>::new();
    let mut files = Vec::new();
    for path in settings.plugins.iter().flatten() {
        let plugin = load_plugin(path)?;
        let file = path.canonicalize().ok();
        if files.contains(&file) {
            continue;
        }
        files.push(file);
        let loaded =
            Loaded { plugin, origin: format!("plugin {}", path.display()), is_file: true, options: Vec::new() };
        if let Some(first) = all.iter().find(|first| first.plugin.name == loaded.plugin.name) {
            return Err(loaded.error(&format!("{} also has a collector named `{}`", first.origin, first.plugin.name)));
        }
        all.push(loaded);
    }
    let mut bundled: Vec<_> = inventory::iter::<Bundled>().filter(|_| settings.builtin != Some(false)).collect();
    bundled.sort_by_key(|bundled| bundled.rank);
    for entry in settings.linked.iter().copied().chain(bundled.iter().map(|bundled| bundled.entry)) {
        let plugin = Plugin::linked(entry)
            .map_err(|why| Error::new(ErrorKind::Plugin, format!("cannot use a collector: {why}")))?;
        // A plugin stands in for a bundled collector of the same name.
        if all.iter().all(|first| first.plugin.name != plugin.name) {
            all.push(Loaded {
                origin: format!("collector `{}`", plugin.name),
                plugin,
                is_file: false,
                options: Vec::new(),
            });
        }
    }
    set_options(&mut all, settings)?;
    Ok(all)
}

fn set_options(all: &mut [Loaded], settings: &Settings) -> Result<()> {
    for (name, options) in &settings.collectors {
        let hint = suggestion(name, all.iter().map(|loaded| &*loaded.plugin.name));
        let Some(loaded) = all.iter_mut().find(|loaded| loaded.plugin.name.eq_ignore_ascii_case(name)) else {
            fail!(Config, "options are set for the unknown collector `{name}`{hint}");
        };
        let known = || loaded.plugin.options.iter().map(|[key, ..]| key.as_str());
        if let Some(key) = options.keys().find(|key| known().all(|known| known != *key)) {
            fail!(
                Config,
                "collector `{name}` has no option `{key}`{} (`opmeter list` shows its options)",
                suggestion(key, known())
            );
        }
        loaded.options.extend(options.clone());
    }
    Ok(())
}
