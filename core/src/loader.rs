//! Finding collectors: plugins that the user named, then the bundled ones.

use crate::config::{Config, Settings};
use crate::error::{Error, ErrorKind, Result, suggestion};
use crate::fail;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use opmeter_sdk::Entry;
use opmeter_sdk::abi::{OPMETER_ABI_MAJOR, OPMETER_ABI_MINOR, OpmeterEntry};
use opmeter_sdk::host::Plugin;
use std::path::Path;

/// A collector that a front end registers with `inventory`. A lower rank is asked first.
pub struct Bundled {
    /// Its place in the fixed order.
    pub rank: u32,
    /// Its entry function.
    pub entry: Entry,
}

inventory::collect!(Bundled);

/// A language whose collectors need no library, which a front end registers with `inventory`.
pub struct Language {
    /// In lower case.
    pub name: &'static str,
    /// That of its files, without the dot.
    pub extension: &'static str,
    /// The collectors in a file, whose path is absolute and has no links.
    pub load_file: fn(&Path) -> Result<Vec<Plugin>, String>,
    /// The collector that is one of `Settings::objects`.
    pub load_object: fn(u64) -> Result<Vec<Plugin>, String>,
}

inventory::collect!(Language);

impl Language {
    fn of_file(path: &Path) -> Option<&'static Self> {
        inventory::iter::<Self>().find(|language| path.extension().is_some_and(|it| it == language.extension))
    }

    /// A library may stand in for a bundled collector, but a counter that happens to be called `time` must not. So that
    /// one's collector becomes `python-time`.
    fn rename_namesakes(&self, mut plugins: Vec<Plugin>) -> Vec<Plugin> {
        for bundled in inventory::iter::<Bundled>().filter_map(|bundled| Plugin::linked(bundled.entry).ok()) {
            for plugin in plugins.iter_mut().filter(|plugin| plugin.name.eq_ignore_ascii_case(&bundled.name)) {
                plugin.name = format!("{}-{}", self.name, plugin.name);
            }
        }
        plugins
    }
}

/// Whether a plugin is a program's source, which loading runs, and not a library.
pub fn is_source_file(path: &Path) -> bool {
    Language::of_file(path).is_some()
}

/// Where a collector came from.
pub enum Origin {
    /// A file that the user named.
    Plugin(std::path::PathBuf),
    /// [`Config::collector`], or an object of another language.
    Linked,
    Bundled,
}

/// A collector with the options that the user set for it.
pub struct Loaded {
    pub plugin: Plugin,
    pub origin: Origin,
    pub options: Vec<(String, String)>,
}

impl Loaded {
    /// What messages call it.
    pub fn title(&self) -> String {
        match &self.origin {
            Origin::Plugin(path) => format!("plugin {}", path.display()),
            Origin::Linked | Origin::Bundled => format!("collector `{}`", self.plugin.name),
        }
    }

    pub fn error(&self, why: &str) -> Error {
        Error::new(ErrorKind::Plugin, format!("cannot use {}: {why}", self.title()))
    }
}

/// Loads and checks the collectors of a plugin. A library has one.
pub fn load_plugin(path: &Path) -> Result<Vec<Plugin>> {
    let load = || {
        // An absolute path keeps the dynamic linker from searching for a file that the user did not name.
        let absolute = path.canonicalize().map_err(|why| why.to_string())?;
        if absolute.is_dir() {
            return Err("it is a folder; name the library or the source file in it".into());
        }
        match Language::of_file(path) {
            Some(language) => (language.load_file)(&absolute).map(|plugins| language.rename_namesakes(plugins)),
            None => load_library(&absolute).map(|plugin| vec![plugin]),
        }
    };
    load().map_err(|why| Error::new(ErrorKind::Plugin, format!("cannot use plugin {}: {why}", path.display())))
}

/// The library is never unloaded: threads may still hold its thread-locals.
fn load_library(path: &Path) -> Result<Plugin, String> {
    // SAFETY: plugins are trusted code, named by the user.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|why| {
        let cause = std::error::Error::source(&why).map_or_else(|| why.to_string(), ToString::to_string);
        let cause = cause.trim_start_matches(&format!("{}: ", path.display()));
        format!("it does not load as a shared library for {} ({cause})", std::env::consts::ARCH)
    })?;
    let library = std::mem::ManuallyDrop::new(library);
    // SAFETY: this symbol has this type in every version of the ABI, and the library stays loaded.
    unsafe {
        let entry = library.get::<OpmeterEntry>("opmeter_plugin_entry");
        let entry = entry.map_err(|_| "it does not export `opmeter_plugin_entry`, so it is no opmeter plugin")?;
        Plugin::new(entry(OPMETER_ABI_MAJOR, OPMETER_ABI_MINOR))
    }
}

/// Only one language is registered, so an object need not say which it is of.
fn load_object(number: u64) -> Result<Vec<Plugin>> {
    let Some(language) = inventory::iter::<Language>().next() else { fail!(Plugin, "this host takes no objects") };
    match (language.load_object)(number) {
        Ok(plugins) => Ok(language.rename_namesakes(plugins)),
        Err(why) => fail!(Plugin, "cannot use a collector: {why}"),
    }
}

/// The collectors of the user's objects and plugins, each of which must have a name of its own.
fn load_named(settings: &Settings) -> Result<Vec<Loaded>> {
    let mut all = Vec::<Loaded>::new();
    for &number in &settings.objects {
        all.extend(load_object(number)?.into_iter().map(|plugin| Loaded {
            plugin,
            origin: Origin::Linked,
            options: Vec::new(),
        }));
    }
    let mut files = Vec::new();
    for path in settings.plugins.iter().flatten() {
        let (plugins, file) = (load_plugin(path)?, path.canonicalize().ok());
        if !files.contains(&file) {
            files.push(file);
            all.extend(plugins.into_iter().map(|plugin| Loaded {
                plugin,
                origin: Origin::Plugin(path.clone()),
                options: Vec::new(),
            }));
        }
    }
    for (place, loaded) in all.iter().enumerate() {
        if let Some(first) = all[..place].iter().find(|first| first.plugin.name == loaded.plugin.name) {
            return Err(loaded.error(&match &first.origin {
                Origin::Plugin(_) => format!("{} also has a collector named `{}`", first.title(), first.plugin.name),
                Origin::Linked | Origin::Bundled => format!("another collector is also named `{}`", first.plugin.name),
            }));
        }
    }
    Ok(all)
}

/// Every collector, in the order in which they are offered names, each with its checked options.
pub fn load_all(config: &Config) -> Result<Vec<Loaded>> {
    let settings = &config.settings;
    let mut all = load_named(settings)?;
    let mut bundled: Vec<_> = inventory::iter::<Bundled>().filter(|_| settings.builtin != Some(false)).collect();
    bundled.sort_by_key(|bundled| bundled.rank);
    let linked = config.linked.iter().map(|&entry| (entry, Origin::Linked));
    for (entry, origin) in linked.chain(bundled.iter().map(|bundled| (bundled.entry, Origin::Bundled))) {
        let plugin = Plugin::linked(entry)
            .map_err(|why| Error::new(ErrorKind::Plugin, format!("cannot use a collector: {why}")))?;
        // A plugin stands in for a bundled collector of the same name.
        if all.iter().all(|first| first.plugin.name != plugin.name) {
            all.push(Loaded { plugin, origin, options: Vec::new() });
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
