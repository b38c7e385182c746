//! Names against sysfs trees made here, and faults that a real kernel cannot be made to show.

use crate::Perf;
use crate::names::parse;
use crate::sysfs::Pmus;
use opmeter_sdk::host::Plugin;
use opmeter_sdk::testing::Harness;
use perf_event_open_sys::bindings::perf_event_attr;
use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;

fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
    root
}

const ONE_PMU: &[(&str, &str)] = &[
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7,32-35"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/inv", "config:23"),
    ("cpu/events/energy", "event=0x02"),
    ("cpu/events/energy.scale", "0.25"),
    ("cpu/events/energy.unit", "Joules"),
];

/// Each read advances the clock by 1 ms, and each count by `step` of its type and config.
pub struct Fake {
    root: tempfile::TempDir,
    errno: i32,
    /// A larger group opens, and never runs.
    counters: usize,
    step: fn(u64) -> u64,
    /// The part of each millisecond for which a group runs, by its leader's config.
    running: fn(u64) -> u64,
    groups: Mutex<HashMap<i32, (u64, Vec<u64>)>>,
}

impl Default for Fake {
    fn default() -> Self {
        Self {
            root: tree(ONE_PMU),
            errno: 0,
            counters: 8,
            step: |_| 1_000_000,
            running: |_| 1_000_000,
            groups: Mutex::default(),
        }
    }
}

impl Fake {
    pub fn new() -> Self {
        NEXT.take().unwrap()
    }

    pub fn open(&self, attr: perf_event_attr, _: i32, leader: i32) -> io::Result<i32> {
        if self.errno != 0 {
            return Err(io::Error::from_raw_os_error(self.errno));
        }
        let mut groups = self.groups.lock().unwrap();
        let descriptor = 1_000_000 + groups.len() as i32;
        groups.entry(descriptor).or_default();
        groups.get_mut(&if leader < 0 { descriptor } else { leader }).unwrap().1.push(attr.config);
        Ok(descriptor)
    }

    pub fn enable(&self, _: i32) -> io::Result<()> {
        Ok(())
    }

    pub fn read(&self, leader: i32, words: &mut [u64]) -> bool {
        let mut groups = self.groups.lock().unwrap();
        let (reads, configs) = groups.get_mut(&leader).unwrap();
        *reads += 1;
        let turns = if configs.len() > self.counters { 0 } else { *reads };
        let head = [configs.len() as u64, *reads * 1_000_000, turns * (self.running)(configs[0])];
        words.copy_from_slice(
            &head.into_iter().chain(configs.iter().map(|&config| turns * (self.step)(config))).collect::<Vec<_>>(),
        );
        true
    }

    pub fn id(&self, descriptor: i32) -> Option<u64> {
        Some(descriptor as u64)
    }

    pub fn close(&self, _: i32) {}

    pub fn sysfs(&self) -> PathBuf {
        self.root.path().into()
    }
}

thread_local!(static NEXT: RefCell<Option<Fake>> = const { RefCell::new(None) });

fn declared(fake: Fake, names: &[(&str, u32)]) -> HashMap<String, opmeter_sdk::host::Declared> {
    NEXT.set(Some(fake));
    let names: Vec<_> = names.iter().map(|&(name, set)| (name.to_string(), set)).collect();
    let instance = Plugin::linked(opmeter_sdk::entry!(Perf)).unwrap().create(&names, &[], 0).unwrap();
    instance.metrics.iter().map(|metric| (metric.name.clone(), metric.clone())).collect()
}

fn measured(fake: Fake, names: &[&str]) -> Vec<Option<f64>> {
    NEXT.set(Some(fake));
    let values = Harness::with(opmeter_sdk::entry!(Perf), names, &[("threads", "caller"), ("read", "syscall")])
        .unwrap()
        .measure(|| ())
        .unwrap();
    names.iter().map(|name| values[*name]).collect()
}

#[test]
fn names_give_the_attributes_of_the_kernels_header() {
    let root = tree(ONE_PMU);
    let pmus = Pmus::read(root.path());
    // The spelling, type, config, and whether the user and kernel sides are left out.
    for (name, expected) in [
        ("CYCLES", ("cycles", 0, 0, 0, 0)),
        ("cpu-cycles:k", ("cpu-cycles:k", 0, 0, 1, 0)),
        ("papi_br_msp", ("PAPI_BR_MSP", 0, 5, 0, 1)),
        ("perf::cache-misses", ("perf::CACHE-MISSES", 0, 3, 0, 1)),
        ("perf::CYCLES:u=1:k=1", ("perf::CYCLES:u=1:k=1", 0, 0, 0, 0)),
        ("perf::CONTEXT-SWITCHES", ("perf::CONTEXT-SWITCHES", 1, 3, 0, 0)),
        ("llc-store-misses:u", ("LLC-store-misses:u", 3, 0x10102, 0, 1)),
        ("r01c2", ("r01c2", 4, 0x1c2, 0, 0)),
        ("cpu/event=0x1c3,umask=2,inv/u", ("cpu/event=0x1c3,umask=2,inv/u", 4, 0x1_0080_02c3, 0, 1)),
        ("mem:0x1000/8:w", ("mem:0x1000/8:w", 5, 0, 0, 1)),
    ] {
        let event = parse(name, &pmus).unwrap().unwrap();
        let attr = event.parts[0].attr;
        assert_eq!((&*event.name, attr.type_, attr.config, attr.exclude_user(), attr.exclude_kernel()), expected);
    }
    let energy = parse("cpu/energy/", &pmus).unwrap().unwrap();
    assert_eq!((energy.parts[0].attr.config, energy.scale, &*energy.unit), (2, 0.25, "Joules"));
    for (name, cause) in [
        ("cycles:p", "modifier"),
        ("cpu/umask=0x100/", "does not fit"),
        ("cpu/foo=1/", "no field `foo`"),
        ("mem:zz", "not a number"),
    ] {
        assert!(parse(name, &pmus).err().unwrap().contains(cause), "{name}");
    }
    assert!(parse("gpu/busy/", &pmus).unwrap().unwrap().unavailable.unwrap().contains("no PMU named `gpu`"));
    assert!(parse("reads", &pmus).unwrap().is_none());
}

#[test]
fn a_group_that_never_runs_is_split_and_a_ratios_inputs_stay_together() {
    let fake = || Fake { counters: 2, ..Fake::default() };
    let metrics =
        declared(fake(), &[("branches", 0), ("cycles", 1), ("cache-misses", 0), ("instructions", 1), ("r11", 0)]);
    assert_eq!(metrics["cycles"].pass, metrics["instructions"].pass);
    assert_eq!(metrics.values().map(|metric| metric.pass).max(), Some(2));
    assert_eq!(measured(fake(), &["branches", "cycles", "r11"]), [Some(1e6); 3]);
}

#[test]
fn the_core_types_of_a_hybrid_cpu_are_added_and_not_scaled() {
    let root =
        tree(&[("cpu_core/type", "4"), ("cpu_core/cpus", "0-3"), ("cpu_atom/type", "8"), ("cpu_atom/cpus", "4-7")]);
    let step = |config| [7, 600, 400][(config >> 34) as usize];
    let running = |config| [1_000_000, 600_000, 400_000][(config >> 34) as usize];
    assert_eq!(
        measured(Fake { root, step, running, ..Fake::default() }, &["branches", "page-faults"]),
        [Some(1000.0), Some(7.0)]
    );
}

#[test]
fn each_refusal_names_its_gate_and_a_remedy() {
    for (errno, gate, remedy) in [
        (libc::EPERM, "seccomp", "--cap-add PERFMON"),
        (libc::EACCES, "perf_event_paranoid", "sysctl"),
        (libc::ENOSYS, "no perf_event_open", "CONFIG_PERF_EVENTS"),
        (libc::ENOENT, "no PMU", "--simulate"),
    ] {
        let why = declared(Fake { errno, root: tree(&[]), ..Fake::default() }, &[("cycles", 0)])["cycles"]
            .unavailable
            .clone()
            .unwrap();
        assert!(why.contains(gate) && why.contains(remedy), "{why}");
    }
}

#[test]
fn a_pmu_that_fails_the_self_test_is_unavailable() {
    let metrics = declared(Fake { step: |_| 395, ..Fake::default() }, &[("instructions", 0)]);
    assert!(
        metrics["instructions"]
            .unavailable
            .as_ref()
            .unwrap()
            .contains("395 on a self-test of 1000000 instructions, which is implausible")
    );
}
