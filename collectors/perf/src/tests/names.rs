//! The names that perf itself does not know, and those that are malformed.

use super::fake::Fake;
use super::models::zen;
use crate::names::parse;

#[test]
fn papis_names_are_spelt_its_way_and_count_the_user_side() {
    let machine = Fake::boot(zen()).machine();
    // The spelling, type, config, and whether the user and kernel sides are left out.
    for (name, expected) in [
        ("CYCLES", ("cycles", 0, 0, 0, 0)),
        ("papi_br_msp", ("PAPI_BR_MSP", 0, 5, 0, 1)),
        ("perf::cache-misses", ("perf::CACHE-MISSES", 0, 3, 0, 1)),
        ("perf::CYCLES:u=1:k=1", ("perf::CYCLES:u=1:k=1", 0, 0, 0, 0)),
        ("perf::CONTEXT-SWITCHES", ("perf::CONTEXT-SWITCHES", 1, 3, 0, 0)),
        ("llc-store-misses:u", ("LLC-store-misses:u", 3, 0x10102, 0, 1)),
    ] {
        let event = parse(name, &machine).unwrap().unwrap();
        let attr = event.parts[0].encoding.attr();
        assert_eq!((&*event.name, attr.type_, attr.config, attr.exclude_user(), attr.exclude_kernel()), expected);
    }
}

#[test]
fn an_event_of_sysfs_has_its_scale_and_unit() {
    let mut model = zen();
    model.cores[0].events = vec![("energy", "event=0x02"), ("energy.scale", "0.25"), ("energy.unit", "Joules")];
    let energy = parse("cpu/energy/", &Fake::boot(model).machine()).unwrap().unwrap();
    assert_eq!((energy.parts[0].encoding.configs[0], energy.scale, &*energy.unit), (2, 0.25, "Joules"));
}

#[test]
fn a_malformed_name_is_an_error_and_a_foreign_one_is_not() {
    let machine = Fake::boot(zen()).machine();
    for (name, cause) in [
        ("cycles:p", "modifier"),
        ("cpu/umask=0x100/", "does not fit"),
        ("cpu/foo=1/", "no field `foo`"),
        ("mem:zz", "not a number"),
    ] {
        assert!(parse(name, &machine).err().unwrap().contains(cause), "{name}");
    }
    assert!(parse("gpu/busy/", &machine).unwrap().unwrap().unavailable.unwrap().contains("no PMU named `gpu`"));
    assert!(parse("reads", &machine).unwrap().is_none());
}
