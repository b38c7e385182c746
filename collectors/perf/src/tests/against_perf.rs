//! Each name's encoding against the one that the real `perf` would open, on the same sysfs tree.

use super::fake::Fake;
use super::models::*;
use crate::event::number;
use crate::names;
use perf_event_open_sys::bindings::perf_event_attr;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

/// An event's type, its three configs, its breakpoint's access, and whether the user and kernel sides are left out.
type Fields = [u64; 7];

fn fields_of(attr: &perf_event_attr) -> Fields {
    // SAFETY: each member of the unions is a plain integer.
    let (config1, config2) = unsafe { (attr.__bindgen_anon_3.config1, attr.__bindgen_anon_4.config2) };
    [attr.type_.into(), attr.config, config1, config2, attr.bp_type.into(), attr.exclude_user(), attr.exclude_kernel()]
}

/// What `perf stat -vv` prints for each event that it tries to open. It leaves out the fields that are zero.
fn perfs_encodings(name: &str, sysfs: &Path) -> BTreeSet<Fields> {
    const KEYS: [&str; 7] =
        ["type", "config", "{ bp_addr, config1 }", "{ bp_len, config2 }", "bp_type", "exclude_user", "exclude_kernel"];
    let mut perf = Command::new("perf");
    // With no CPU that it knows, perf has no names of its own to mix in.
    perf.args(["stat", "-vv", "-e", name, "true"]).env("SYSFS_PATH", sysfs).env("PERF_CPUID", "none");
    let text = String::from_utf8(perf.output().unwrap().stderr).unwrap();
    let mut all = BTreeSet::new();
    for record in text.split("perf_event_attr:\n").skip(1) {
        let mut fields = Fields::default();
        for line in record.lines().take_while(|line| line.starts_with("  ")) {
            let (key, value) = line.trim().split_once("  ").unwrap_or_default();
            if let Some(place) = KEYS.iter().position(|known| *known == key) {
                fields[place] = number(value.split_whitespace().next().unwrap()).unwrap();
            }
        }
        all.insert(fields);
    }
    assert!(!all.is_empty(), "{name}: {text}");
    all
}

fn compare(model: Model, extra_names: &[&str], takes: impl Fn(&str) -> bool) {
    let sysfs = model.sysfs();
    let cpus = sysfs.path().join("devices/system/cpu");
    std::fs::create_dir_all(&cpus).unwrap();
    for file in ["online", "possible", "present"] {
        std::fs::write(cpus.join(file), "0-23\n").unwrap();
    }
    let machine = Fake::boot(model).machine();
    let listed = names::all(&machine).into_iter().filter(|name| !name.starts_with("PAPI_") && takes(name));
    // Where only the user side may be counted, perf would fall back to that.
    let with_side = |name: String| if name.ends_with('/') { name + "u" } else { name + ":u" };
    for name in listed.map(with_side).chain(extra_names.iter().map(|name| name.to_string())) {
        let event = names::parse(&name, &machine).unwrap().unwrap();
        let counted = event.parts.iter().filter(|part| part.weight != 0);
        let ours = BTreeSet::from_iter(counted.map(|part| fields_of(&part.encoding.attr())));
        let mut theirs = perfs_encodings(&name, sysfs.path());
        if machine.is_hybrid() {
            // perf 6.1 drops the `:u` of a cache event on a hybrid CPU.
            theirs = theirs.into_iter().map(|[a, b, c, d, e, user, _]| [a, b, c, d, e, user, 1]).collect();
        }
        assert_eq!(ours, theirs, "{name}");
    }
}

#[test]
#[ignore = "needs perf; scripts/test runs it where that is installed"]
fn every_name_is_encoded_as_perf_encodes_it() {
    let extra =
        ["cycles:k", "cycles:uk", "r01c2:u", "cpu/event=0x1c3,umask=2,inv,ldlat=3/u", "cpu/config=0x123,config2=7/u"];
    compare(zen(), &extra, |name| !name.starts_with("topdown-"));
    compare(ice_lake(), &[], |name| name.contains("topdown-") || name.contains('/'));
    compare(skylake(), &[], |name| name.contains('/'));
    compare(big_little(), &[], |name| name.contains('/'));
    compare(apple_m1(), &[], |name| name.contains('/'));
}

#[test]
#[ignore = "needs perf; scripts/test runs it where that is installed"]
fn on_a_hybrid_cpu_each_core_type_is_asked_as_perf_asks_it() {
    compare(alder_lake(), &["r01c2:u"], |_| true);
}

#[test]
#[ignore = "needs perf; scripts/test runs it where that is installed"]
fn breakpoints_are_encoded_as_perf_encodes_them() {
    let model = zen();
    let (sysfs, machine) = (model.sysfs(), Fake::boot(model).machine());
    for name in ["mem:0x1000/8:w", "mem:0x1000:rw", "mem:4096/2:r", "mem:0x1000:x"] {
        let ours = fields_of(&names::parse(name, &machine).unwrap().unwrap().parts[0].encoding.attr());
        assert_eq!(BTreeSet::from([ours]), perfs_encodings(&format!("{name}:u"), sysfs.path()), "{name}");
    }
}
