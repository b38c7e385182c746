//! The top-down categories on each kind of core that has them.

use super::driver::Driver;
use super::fake::Fake;
use super::models::*;
use crate::machine::Maker;

const ALL: [&str; 4] = ["topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound"];

#[test]
fn all_four_are_counted_in_one_pass_on_old_and_new_cores() {
    for model in [skylake(), ice_lake(), alder_lake()] {
        let kernel = Fake::boot(model);
        let perf = Driver::new(&ALL.join(" "));
        let run = perf.run(|| kernel.work(0, 10));
        assert_eq!((perf.passes(), ALL.map(|name| run.exact(name))), (1, [400, 100, 200, 300]));
    }
}

#[test]
fn the_slots_of_both_core_types_are_added() {
    let kernel = Fake::boot(alder_lake());
    let perf = Driver::new(&ALL.join(" "));
    let run = perf.run(|| {
        kernel.work(0, 1);
        kernel.work(1, 2);
    });
    assert_eq!(ALL.map(|name| run.exact(name)), [40 + 10, 10 + 20, 20 + 30, 30 + 40]);
}

#[test]
fn slots_lead_the_group_however_the_events_are_named_and_ordered() {
    let kernel = Fake::boot(ice_lake());
    let perf = Driver::new("page-faults cycles cpu/topdown-fe-bound/ cpu/event=0,umask=0x83/ cpu/slots/");
    let run = perf.run(|| kernel.work(0, 1));
    assert_eq!(
        ["cycles", "cpu/topdown-fe-bound/", "cpu/event=0,umask=0x83/", "cpu/slots/"].map(|name| run.exact(name)),
        [1, 20, 30, 100]
    );
}

#[test]
fn elsewhere_they_are_unavailable_with_the_cause() {
    let mut with_siblings = skylake();
    with_siblings.cores[0].events[0].1 = "event=0x3c,umask=0x0,any=1";
    for (model, cause) in [
        (with_siblings, "hyper-threading"),
        (sandy_bridge(), "no top-down events on this CPU"),
        (zen(), "only on Intel"),
        (big_little(), "only on Intel"),
        (machine(Maker::Intel, Vec::new()), "no PMU"),
    ] {
        Fake::boot(model);
        let perf = Driver::new(&ALL.join(" "));
        assert!(ALL.iter().all(|name| perf.cause(name).contains(cause)), "{}", perf.cause(ALL[0]));
    }
}
