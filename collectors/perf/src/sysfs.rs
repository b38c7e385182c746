//! The PMUs that the kernel describes in sysfs, and their events.

use crate::event::{Event, Part, attr, number};
use std::path::{Path, PathBuf};

pub struct Pmus {
    root: PathBuf,
    /// The type of each PMU that belongs to a kind of CPU core.
    pub cores: Vec<u32>,
}

fn read(path: PathBuf) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().into())
}

fn list(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// The entry of `folder` with this name, in any letter case.
fn find(folder: &Path, name: &str) -> Option<String> {
    list(folder).into_iter().find(|entry| entry.eq_ignore_ascii_case(name))
}

impl Pmus {
    pub fn read(root: &Path) -> Self {
        let is_core = |name: &String| name == "cpu" || root.join(name).join("cpus").exists();
        let cores = list(root)
            .into_iter()
            .filter(is_core)
            .filter_map(|name| read(root.join(name).join("type"))?.parse().ok())
            .collect();
        Self { root: root.into(), cores }
    }

    pub fn is_hybrid(&self) -> bool {
        self.cores.len() > 1
    }

    /// The named events of the PMUs that can follow a thread.
    pub fn events(&self) -> Vec<String> {
        let of = |pmu: String| {
            let events = list(&self.root.join(&pmu).join("events")).into_iter().filter(|event| !event.contains('.'));
            events.map(move |event| format!("{pmu}/{event}/"))
        };
        list(&self.root).into_iter().filter(|pmu| !self.root.join(pmu).join("cpumask").exists()).flat_map(of).collect()
    }

    /// The event `PMU/TERMS/`. One that only another machine has is unavailable, so that a config can travel.
    pub fn event(&self, name: &str, pmu: &str, terms: &str) -> Result<Event, String> {
        let mut event = Event::new(name, &format!("An event of the `{pmu}` PMU"));
        let folder = find(&self.root, pmu).map(|found| self.root.join(found));
        let Some((kind, folder)) = folder.and_then(|folder| Some((read(folder.join("type"))?.parse().ok()?, folder)))
        else {
            event.unavailable =
                Some(format!("this machine has no PMU named `{pmu}`; it has {}", list(&self.root).join(", ")));
            return Ok(event);
        };
        let mut configs = [0; 3];
        for term in terms.split(',').map(str::trim) {
            let events = folder.join("events");
            if let Some(named) = find(&events, term) {
                for term in read(events.join(&named)).unwrap_or_default().split(',') {
                    set_term(&folder, term, &mut configs)?;
                }
                event.scale =
                    read(events.join(format!("{named}.scale"))).and_then(|scale| scale.parse().ok()).unwrap_or(1.0);
                event.unit = read(events.join(format!("{named}.unit"))).unwrap_or(event.unit);
            } else if term.is_empty() || term.contains('=') || find(&folder.join("format"), term).is_some() {
                set_term(&folder, term, &mut configs)?;
            } else {
                event.unavailable = Some(format!(
                    "the `{pmu}` PMU of this machine has no event `{term}`; `opmeter list {pmu}/` shows those it has"
                ));
            }
        }
        if folder.join("cpumask").exists() {
            event.unavailable = Some(format!("the `{pmu}` PMU counts for a whole package, and cannot follow a thread"));
        }
        let mut attr = attr(kind, configs[0]);
        attr.__bindgen_anon_3.config1 = configs[1];
        attr.__bindgen_anon_4.config2 = configs[2];
        event.uses_pmu = self.cores.contains(&kind);
        event.is_scaled = !self.is_hybrid();
        event.parts = vec![Part { lane: if event.uses_pmu && self.is_hybrid() { kind } else { 0 }, attr }];
        Ok(event)
    }
}

/// Sets `KEY=VALUE`, or `KEY` to 1, in the bits that the PMU's format file names, such as `config:0-7,32-35`.
fn set_term(pmu: &Path, term: &str, configs: &mut [u64; 3]) -> Result<(), String> {
    const FIELDS: [&str; 3] = ["config", "config1", "config2"];
    let (key, text) = term.split_once('=').map_or((term.trim(), "1"), |(key, text)| (key.trim(), text));
    let formats = pmu.join("format");
    let whole = || FIELDS.contains(&key).then(|| format!("{key}:0-63"));
    let format = find(&formats, key).and_then(|file| read(formats.join(file))).or_else(whole);
    let format = format.ok_or_else(|| format!("its PMU has no field `{key}`; it has {}", list(&formats).join(", ")))?;
    let unsupported = || format!("the field `{key}` has the unsupported format `{format}`");
    let (field, ranges) = format.split_once(':').ok_or_else(unsupported)?;
    let config = &mut configs[FIELDS.iter().position(|known| *known == field).ok_or_else(unsupported)?];
    let mut value = number(text)?;
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        for bit in number(low)?..=number(high)?.min(63) {
            *config = *config & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
    }
    if value != 0 { Err(format!("{} does not fit into the field `{key}` ({format})", text.trim())) } else { Ok(()) }
}
