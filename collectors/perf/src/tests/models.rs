//! Machines, as the sources of Linux 6.1 describe them.

use crate::machine::Maker;
use perf_event_open_sys::bindings::PERF_TYPE_HW_CACHE;

#[derive(Clone, Default)]
pub struct CoreType {
    pub name: &'static str,
    pub kind: u32,
    /// Empty for the PMU `cpu`, which has no such file.
    pub cpus: &'static str,
    pub design: &'static str,
    /// A larger group is refused.
    pub counters: usize,
    /// Counters that something else holds for good. A group that needs them opens, and never runs.
    pub taken: usize,
    /// The files of its `events` folder.
    pub events: Vec<(&'static str, &'static str)>,
    /// The type and config of each generic event that it lacks, with the error for it.
    pub lacks: Vec<(u32, u64, i32)>,
    /// How often a config happens in a nanosecond, where that is not once.
    pub rates: Vec<(u64, u64)>,
}

#[derive(Clone)]
pub struct Model {
    pub maker: Maker,
    pub cores: Vec<CoreType>,
    /// Whether a generic event can name its core type.
    pub takes_extended_type: bool,
    pub needs_exclude_guest: bool,
    pub has_inherit_thread: bool,
    /// Above 2 it has Debian's meaning.
    pub paranoid: i32,
    /// An error for every event.
    pub refusal: Option<i32>,
}

const L1D_LOAD_MISSES: u64 = 0x10000;
const LLC_LOAD_MISSES: u64 = 0x10002;
const NODE_LOADS: u64 = 0x6;

pub fn machine(maker: Maker, cores: Vec<CoreType>) -> Model {
    let takes_extended_type = maker.is_x86();
    Model {
        maker,
        cores,
        takes_extended_type,
        needs_exclude_guest: false,
        has_inherit_thread: true,
        paranoid: 1,
        refusal: None,
    }
}

fn intel(design: &'static str, counters: usize) -> CoreType {
    CoreType { name: "cpu", kind: 4, design, counters, ..CoreType::default() }
}

pub fn sandy_bridge() -> Model {
    machine(Maker::Intel, vec![intel("sandybridge", 4)])
}

/// Of its 100 slots in a nanosecond, 40 retire, 10 are lost to wrong guesses, 20 wait for the front end and 30 for the back.
pub fn skylake() -> Model {
    let events = vec![
        ("topdown-total-slots", "event=0x3c,umask=0x0"),
        ("topdown-total-slots.scale", "4"),
        ("topdown-slots-issued", "event=0xe,umask=0x1"),
        ("topdown-slots-retired", "event=0xc2,umask=0x2"),
        ("topdown-fetch-bubbles", "event=0x9c,umask=0x1"),
        ("topdown-recovery-bubbles", "event=0xd,umask=0x3,cmask=1"),
        ("topdown-recovery-bubbles.scale", "4"),
    ];
    let rates = vec![(0x3c, 25), (0x10e, 46), (0x2c2, 40), (0x19c, 20), (0x100_030d, 1)];
    machine(Maker::Intel, vec![CoreType { events, rates, ..intel("skylake", 5) }])
}

/// Its slots are divided like Skylake's.
pub fn ice_lake() -> Model {
    let events = vec![
        ("slots", "event=0x00,umask=0x4"),
        ("topdown-retiring", "event=0x00,umask=0x80"),
        ("topdown-bad-spec", "event=0x00,umask=0x81"),
        ("topdown-fe-bound", "event=0x00,umask=0x82"),
        ("topdown-be-bound", "event=0x00,umask=0x83"),
    ];
    let rates = vec![(0x400, 100), (0x8000, 40), (0x8100, 10), (0x8200, 20), (0x8300, 30)];
    machine(Maker::Intel, vec![CoreType { events, rates, ..intel("icelake", 8) }])
}

/// Its P-cores are like Ice Lake. An E-core's 50 slots in a nanosecond are divided 5, 10, 15 and 20.
pub fn alder_lake() -> Model {
    let design = "alderlake_hybrid";
    let big = CoreType { name: "cpu_core", cpus: "0-15", design, ..ice_lake().cores.remove(0) };
    let small = CoreType {
        name: "cpu_atom",
        kind: 8,
        cpus: "16-23",
        events: vec![
            ("topdown-retiring", "event=0xc2,umask=0x0"),
            ("topdown-bad-spec", "event=0x73,umask=0x0"),
            ("topdown-fe-bound", "event=0x71,umask=0x0"),
            ("topdown-be-bound", "event=0x74,umask=0x0"),
        ],
        lacks: vec![(PERF_TYPE_HW_CACHE, L1D_LOAD_MISSES, libc::ENOENT)],
        rates: vec![(0xc2, 5), (0x73, 10), (0x71, 15), (0x74, 20)],
        ..intel(design, 6)
    };
    machine(Maker::Intel, vec![big, small])
}

pub fn zen() -> Model {
    let lacks = vec![
        (PERF_TYPE_HW_CACHE, LLC_LOAD_MISSES, libc::ENOENT),
        (PERF_TYPE_HW_CACHE, NODE_LOADS + 0x100, libc::EINVAL),
    ];
    machine(Maker::Amd, vec![CoreType { name: "cpu", kind: 4, counters: 6, lacks, ..CoreType::default() }])
}

/// Each of its events happens as often in a nanosecond as its number says.
pub fn big_little() -> Model {
    let events =
        vec![("cpu_cycles", "event=0x0011"), ("inst_retired", "event=0x0008"), ("l1d_cache_refill", "event=0x0003")];
    let rates = vec![(0x11, 0x11), (0x08, 0x08), (0x03, 0x03), (0x37, 0x37)];
    let little =
        CoreType { name: "armv8_cortex_a55", kind: 8, cpus: "0-3", counters: 6, events, rates, ..CoreType::default() };
    let mut big = CoreType { name: "armv8_cortex_a76", kind: 9, cpus: "4-7", ..little.clone() };
    big.events.push(("ll_cache_miss_rd", "event=0x0037"));
    machine(Maker::Arm, vec![little, big])
}

pub fn apple_m1() -> Model {
    let events = vec![("cycles", "event=0x02"), ("instructions", "event=0x8c")];
    let rates = vec![(0x02, 3), (0x8c, 5)];
    let small = CoreType {
        name: "apple_icestorm_pmu",
        kind: 8,
        cpus: "0-3",
        counters: 8,
        events,
        rates,
        ..CoreType::default()
    };
    let big = CoreType { name: "apple_firestorm_pmu", kind: 9, cpus: "4-7", ..small.clone() };
    Model { needs_exclude_guest: true, ..machine(Maker::Arm, vec![small, big]) }
}

impl Model {
    /// Its `/sys`.
    pub fn sysfs(&self) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for core in &self.cores {
            let write = |path: &str, text: &str| {
                let path = root.path().join(DEVICES).join(core.name).join(path);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, format!("{text}\n")).unwrap();
            };
            write("type", &core.kind.to_string());
            write("caps/pmu_name", core.design);
            if !core.cpus.is_empty() {
                write("cpus", core.cpus);
            }
            match self.maker {
                Maker::Intel => write("format/event", "config:0-7"),
                Maker::Amd => write("format/event", "config:0-7,32-35"),
                _ => write("format/event", "config:0-15"),
            }
            if self.maker.is_x86() {
                for (field, bits) in [("umask", "8-15"), ("any", "21"), ("inv", "23"), ("cmask", "24-31")] {
                    write(&format!("format/{field}"), &format!("config:{bits}"));
                }
                write("format/ldlat", "config1:0-15");
            }
            for (name, text) in &core.events {
                write(&format!("events/{name}"), text);
            }
        }
        root
    }
}

pub const DEVICES: &str = "bus/event_source/devices";
