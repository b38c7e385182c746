//! What each family of CPUs and kernels does differently.

use super::driver::Driver;
use super::fake::Fake;
use super::models::*;
use crate::machine::Maker;
use opmeter_sdk::host::{ESTIMATED, Gap, INCOMPLETE, Reading};

#[test]
fn cache_misses_say_which_cache_they_are_about() {
    for (model, cache) in [(skylake(), "last-level"), (zen(), "L2"), (big_little(), "L1 data")] {
        Fake::boot(model);
        let perf = Driver::new("cache-misses");
        assert_eq!(perf.metric("cache-misses").description, format!("Misses in the {cache} cache"));
        assert_eq!(
            perf.has_note(&format!("is about the {cache} cache, and not the last level")),
            cache != "last-level"
        );
    }
}

#[test]
fn the_core_types_of_a_hybrid_cpu_are_added_and_not_scaled() {
    let kernel = Fake::boot(alder_lake());
    let perf = Driver::new("branches page-faults cpu_atom/event=0xc0/");
    let run = perf.run(|| {
        kernel.work(0, 600);
        kernel.work(1, 400);
    });
    assert_eq!(["branches", "page-faults", "cpu_atom/event=0xc0/"].map(|name| run.exact(name)), [1000, 1000, 400]);
}

#[test]
fn an_event_that_e_cores_lack_is_counted_on_p_cores_with_its_coverage() {
    const MISSES: &str = "L1-dcache-load-misses";
    for names in [MISSES.to_string(), format!("{MISSES} instructions")] {
        let kernel = Fake::boot(alder_lake());
        // The trials must not depend on where the caller happens to be.
        kernel.state().core = 1;
        let perf = Driver::new(&names);
        assert!(perf.metric(MISSES).description.ends_with("only on cpu_core (CPUs 0-15)") && perf.has_note("taskset"));
        assert_eq!(perf.run(|| kernel.work(0, 1000)).exact(MISSES), 1000);
        assert_eq!(perf.run(|| kernel.work(1, 1000)).call(MISSES), Err(Gap::NotRunning));
        let mixed = perf.run(|| {
            kernel.work(0, 750);
            kernel.work(1, 250);
        });
        assert_eq!(mixed.call(MISSES), Ok(Reading { value: 1000, marks: ESTIMATED, uncovered: 0.25 }));
        if names != MISSES {
            assert_eq!(mixed.exact("instructions"), 1000);
        }
    }
}

#[test]
fn the_time_between_reading_two_core_types_is_no_loss_and_hides_none() {
    let kernel = Fake::boot(alder_lake());
    kernel.state().syscall_time = 1000;
    let perf = Driver::new("branches");
    for run in 0..1000 {
        assert!(perf.run(|| kernel.work(run % 2, 10)).exact("branches") < 5000);
    }
    let robbed = perf.run(|| {
        kernel.work(0, 100_000);
        kernel.state().model.cores[0].taken = 8;
        kernel.work(0, 100_000);
        kernel.state().model.cores[0].taken = 0;
    });
    let reading = robbed.call("branches").unwrap();
    assert!(reading.marks == ESTIMATED && (195_000..205_000).contains(&reading.value), "{reading:?}");
}

#[test]
fn passes_fit_on_the_core_type_with_the_fewest_free_counters() {
    let mut model = alder_lake();
    model.cores[1].taken = 1;
    let kernel = Fake::boot(model);
    let names = ["r11", "r12", "r13", "r14", "r15", "r16"];
    let perf = Driver::new(&names.join(" "));
    assert_eq!(perf.passes(), 2);
    for name in names {
        assert_eq!(perf.run_pass(perf.metric(name).pass, || kernel.work(1, 1000)).exact(name), 1000);
    }
}

#[test]
fn a_core_type_that_the_process_is_kept_off_stops_nothing() {
    let kernel = Fake::boot(alder_lake());
    kernel.state().forbidden_cores.push(1);
    let perf = Driver::new("cycles instructions");
    assert!(perf.passes() == 1 && !perf.has_note("only on"));
    assert_eq!(perf.run(|| kernel.work(0, 1000)).exact("cycles"), 1000);
}

#[test]
fn big_little_counts_through_each_core_types_own_pmu() {
    let kernel = Fake::boot(big_little());
    let perf = Driver::new("cycles instructions cache-misses LLC-load-misses node-loads");
    let run = perf.run(|| {
        kernel.work(0, 50);
        kernel.work(1, 50);
    });
    assert_eq!(
        ["cycles", "instructions", "cache-misses"].map(|name| run.exact(name)),
        [0x11 * 100, 0x08 * 100, 0x03 * 100]
    );
    assert_eq!(run.call("LLC-load-misses"), Ok(Reading { value: 0x37 * 100, marks: ESTIMATED, uncovered: 0.5 }));
    assert!(perf.cause("node-loads").contains("no such event"));
}

#[test]
fn apple_silicon_counts_on_both_core_types() {
    let kernel = Fake::boot(apple_m1());
    let perf = Driver::new("cycles:u instructions");
    let run = perf.run(|| {
        kernel.work(0, 30);
        kernel.work(1, 70);
    });
    assert_eq!([run.exact("cycles:u"), run.exact("instructions")], [300, 500]);
}

#[test]
fn a_cache_event_that_x86_lacks_is_no_such_event_whichever_error_it_gives() {
    Fake::boot(zen());
    let perf = Driver::new("LLC-load-misses node-stores");
    assert!(
        perf.cause("LLC-load-misses").contains("no such event") && perf.cause("node-stores").contains("no such event")
    );
}

#[test]
fn papis_mispredictions_are_of_conditional_branches_where_papi_says_so() {
    for (model, kind_and_config) in
        [(sandy_bridge(), (0, 5)), (zen(), (0, 5)), (skylake(), (4, 0x01c5)), (ice_lake(), (4, 0x11c5))]
    {
        let kernel = Fake::boot(model);
        let perf = Driver::new("PAPI_BR_MSP");
        perf.run(|| ());
        let attr = kernel.open_events()[0];
        assert_eq!((attr.type_, attr.config, attr.exclude_kernel()), (kind_and_config.0, kind_and_config.1, 1));
    }
    Fake::boot(alder_lake());
    assert!(Driver::new("PAPI_BR_MSP").cause("PAPI_BR_MSP").contains("only libpapi knows"));
}

#[test]
fn before_linux_5_13_the_threads_that_are_there_are_counted_and_a_new_one_marks_its_run() {
    let kernel = Fake::boot(Model { has_inherit_thread: false, ..zen() });
    kernel.state().threads.push(101);
    let perf = Driver::new("instructions");
    assert!(perf.has_note("before Linux 5.13"));
    let run = perf.run(|| kernel.work_as(101, 0, 70));
    assert_eq!((run.exact("instructions"), run.whole_run("instructions").marks), (70, 0));
    // One thread takes another's place, so their number stays the same.
    assert_eq!(perf.run(|| kernel.state().threads[1] = 102).whole_run("instructions").marks, INCOMPLETE);
    assert_eq!(perf.run(|| kernel.work_as(102, 0, 30)).exact("instructions"), 30);
}

#[test]
fn a_group_that_never_runs_is_split_and_a_ratios_inputs_stay_together() {
    let mut model = zen();
    model.cores[0].taken = 4;
    let kernel = Fake::boot(model);
    let names = [("branches", 0), ("cycles", 1), ("cache-misses", 0), ("instructions", 1), ("r11", 0)];
    let perf = Driver::with(&names, &[]);
    assert_eq!((perf.metric("cycles").pass, perf.passes()), (perf.metric("instructions").pass, 3));
    for (name, _) in names {
        assert_eq!(perf.run_pass(perf.metric(name).pass, || kernel.work(0, 1000)).exact(name), 1000);
    }
}

#[test]
fn each_refusal_names_its_gate_and_a_remedy() {
    let refusing = |errno| Model { refusal: Some(errno), ..zen() };
    for (model, name, gate, remedy) in [
        (refusing(libc::EPERM), "cycles", "seccomp", "--cap-add PERFMON"),
        (refusing(libc::ENOSYS), "cycles", "no perf_event_open", "CONFIG_PERF_EVENTS"),
        (refusing(libc::EACCES), "cycles", "which allows it", "SELinux"),
        (machine(Maker::Intel, Vec::new()), "cycles", "no PMU", "--simulate"),
        (Model { paranoid: 3, ..zen() }, "cycles", "perf_event_paranoid is 3", "paranoid=2` or grant CAP_SYS_ADMIN"),
        (Model { paranoid: 3, ..zen() }, "context-switches", "perf_event_paranoid is 3", "paranoid=1`"),
        (Model { paranoid: 2, ..zen() }, "cycles:k", "kernel side", "paranoid=1`"),
        (Model { paranoid: 2, ..zen() }, "node-stores", "no such event", "opmeter list"),
    ] {
        Fake::boot(model);
        let why = Driver::new(name).cause(name).to_string();
        assert!(why.contains(gate) && why.contains(remedy) && !why.contains("CAP_PERFMON"), "{why}");
    }
}

#[test]
fn without_the_kernel_side_every_core_type_counts_the_user_side() {
    let kernel = Fake::boot(Model { paranoid: 2, ..alder_lake() });
    let perf = Driver::new("cycles");
    assert!(perf.has_note("cycles: only the user side") && !perf.has_note("only on"));
    assert_eq!(perf.run(|| kernel.work(1, 10)).exact("cycles"), 10);
}

#[test]
fn a_pmu_that_fails_the_self_test_is_unavailable() {
    let mut model = zen();
    model.cores[0].rates.push((1, 0));
    Fake::boot(model);
    let perf = Driver::new("instructions");
    assert!(perf.cause("instructions").contains("0 on a self-test of 1000000 instructions, which is implausible"));
}
