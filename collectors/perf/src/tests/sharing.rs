//! Profilers of one process on one PMU. Those with breakpoints are tested on the real kernel.

use super::driver::Driver;
use super::fake::Fake;
use super::models::zen;
use opmeter_sdk::host::{ESTIMATED, Reading};

const SOME: &str = "r11 r12 r13 r14 r15 r16";
const OTHERS: &str = "r21 r22 r23 r24 r25 r26";

#[test]
fn profilers_that_take_turns_each_have_every_counter() {
    let kernel = Fake::boot(zen());
    let first = Driver::new(SOME);
    first.run(|| ());
    let second = Driver::new(OTHERS);
    assert_eq!(second.passes(), 1);
    for _ in 0..2 {
        assert_eq!(first.run(|| kernel.work(0, 1000)).exact("r11"), 1000);
        assert_eq!(second.run(|| kernel.work(0, 500)).exact("r21"), 500);
    }
}

#[test]
fn a_profiler_inside_anothers_run_shares_its_counters_if_it_wants_the_same_events() {
    let kernel = Fake::boot(zen());
    let (outer, inner) = (Driver::new(SOME), Driver::new(SOME));
    let run = outer.run(|| {
        assert_eq!(inner.run(|| kernel.work(0, 300)).exact("r16"), 300);
        kernel.work(0, 700);
    });
    assert_eq!((run.exact("r16"), kernel.open_events().len()), (1000, 6));
}

#[test]
fn runs_that_overlap_and_do_not_fit_together_are_estimates() {
    let kernel = Fake::boot(zen());
    let outer = Driver::new(SOME);
    outer.run(|| {
        let inner = Driver::new(OTHERS);
        assert_eq!(inner.passes(), 1);
        assert_eq!(
            inner.run(|| kernel.work(0, 1000)).call("r21"),
            Ok(Reading { value: 1000, marks: ESTIMATED, uncovered: 0.5 })
        );
    });
}

#[test]
fn nothing_stays_open_after_the_last_profiler() {
    let kernel = Fake::boot(zen());
    Driver::new(SOME).run(|| ());
    assert!(kernel.open_events().is_empty());
}
