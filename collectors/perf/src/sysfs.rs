//! The PMUs that the kernel describes in sysfs, and the encodings of their events.

use crate::event::{Encoding, number};
use std::path::{Path, PathBuf};

/// One folder of `/sys/bus/event_source/devices`.
#[derive(Clone)]
pub struct Pmu {
    pub name: String,
    /// The `type` of its events.
    pub kind: u32,
    folder: PathBuf,
}

/// The names in a folder, in order. There are none if it cannot be read.
fn list(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
    names.sort();
    names
}

impl Pmu {
    pub fn all(root: &Path) -> Vec<Self> {
        let mut all = Vec::new();
        for name in list(root) {
            let pmu = Self { folder: root.join(&name), name, kind: 0 };
            if let Some(Ok(kind)) = pmu.file("", "type").map(|text| text.parse()) {
                all.push(Self { kind, ..pmu });
            }
        }
        all
    }

    /// The text of a file in one of its folders. The file's name may be in any letter case.
    fn file(&self, folder: &str, name: &str) -> Option<String> {
        let folder = self.folder.join(folder);
        let name = list(&folder).into_iter().find(|entry| entry.eq_ignore_ascii_case(name))?;
        Some(std::fs::read_to_string(folder.join(name)).ok()?.trim().into())
    }

    /// Whether it belongs to a type of CPU core.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.folder.join("cpus").exists()
    }

    /// Whether it counts for a whole package, and so cannot follow a thread.
    pub fn is_package_wide(&self) -> bool {
        self.folder.join("cpumask").exists()
    }

    /// The CPUs of a core type as the kernel lists them, such as `0-3,8`.
    pub fn cpu_list(&self) -> String {
        self.file("", "cpus").unwrap_or_default()
    }

    pub fn cpus(&self) -> Vec<usize> {
        let mut cpus = Vec::new();
        for range in self.cpu_list().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse()) {
                cpus.extend(first..=last);
            }
        }
        cpus
    }

    /// Intel's name for the design of the core, such as `skylake`.
    pub fn design(&self) -> String {
        self.file("caps", "pmu_name").unwrap_or_default()
    }

    pub fn event_names(&self) -> Vec<String> {
        list(&self.folder.join("events")).into_iter().filter(|name| !name.contains('.')).collect()
    }

    /// A named event's terms, such as `event=0x3c,umask=0`.
    pub fn terms_of(&self, event: &str) -> Option<String> {
        self.file("events", event)
    }

    pub fn scale_of(&self, event: &str) -> f64 {
        self.file("events", &format!("{event}.scale")).and_then(|scale| scale.parse().ok()).unwrap_or(1.0)
    }

    pub fn unit_of(&self, event: &str) -> Option<String> {
        self.file("events", &format!("{event}.unit"))
    }

    pub fn has_field(&self, key: &str) -> bool {
        self.file("format", key).is_some()
    }

    /// An event of this PMU with every field zero.
    pub fn blank(&self) -> Encoding {
        Encoding { kind: self.kind, uses_pmu: self.is_core(), ..Encoding::default() }
    }

    /// `None` if it has no event of that name, or describes it in a way that is not understood.
    pub fn encoding_of(&self, event: &str) -> Option<Encoding> {
        let mut encoding = self.blank();
        self.set_terms(&self.terms_of(event)?, &mut encoding).ok()?;
        Some(encoding)
    }

    /// Sets each `KEY=VALUE` of a list, where a bare `KEY` means 1.
    pub fn set_terms(&self, terms: &str, encoding: &mut Encoding) -> Result<(), String> {
        for term in terms.split(',') {
            let (key, value) = term.split_once('=').unwrap_or((term, "1"));
            self.set_field(key.trim(), value.trim(), encoding)?;
        }
        Ok(())
    }

    /// Puts a value into the bits that the field's format file names, such as `config:0-7,32-35`.
    fn set_field(&self, key: &str, text: &str, encoding: &mut Encoding) -> Result<(), String> {
        const CONFIGS: [&str; 3] = ["config", "config1", "config2"];
        let format = match self.file("format", key) {
            Some(format) => format,
            None if CONFIGS.contains(&key) => format!("{key}:0-63"),
            None => {
                let known = list(&self.folder.join("format")).join(", ");
                return Err(format!("its PMU has no field `{key}`; it has {known}"));
            }
        };
        let unsupported = || format!("the field `{key}` has the unsupported format `{format}`");
        let (config, ranges) = format.split_once(':').ok_or_else(unsupported)?;
        let config =
            &mut encoding.configs[CONFIGS.iter().position(|known| *known == config).ok_or_else(unsupported)?];
        let mut value = number(text)?;
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            for bit in number(low)?..=number(high)?.min(63) {
                *config = *config & !(1 << bit) | (value & 1) << bit;
                value >>= 1;
            }
        }
        if value != 0 {
            return Err(format!("{text} does not fit into the field `{key}` ({format})"));
        }
        Ok(())
    }
}
