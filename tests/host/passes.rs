use crate::support::*;
use opmeter::Profiler;
use opmeter::report::Status;
use opmeter::sdk::{Metric, Need, entry};

#[test]
fn each_pass_gets_the_stated_runs_and_the_clock_is_in_all() {
    let report = measured(scripted("a1,a2,a3,b4,b5").runs(3), |profiler| call(profiler, "x", || work(10)));
    assert_eq!(
        (&report.configuration["passes"], &report.configuration["runs"], report.rows[0].calls),
        (&3.into(), &3.into(), 9)
    );
    for (name, runs, sum) in [("duration", 9, 90), ("a1", 3, 30), ("a3", 3, 90), ("b5", 3, 150)] {
        let it = value(&report, "x", name);
        assert_eq!((it.status, it.runs, it.calls, it.sum), (Status::Exact, runs, runs, Some(sum)));
    }
    assert_eq!(report.notes, [""; 0]);
}

#[test]
fn in_the_users_loop_passes_rotate_and_one_that_got_no_run_is_missing() {
    let profiler = Profiler::new(scripted("a1,b1")).unwrap();
    run(&profiler, || call(&profiler, "x", || work(10)));
    let report = checked(profiler.report());
    assert_eq!((own(&report, "x", "a1"), value(&report, "x", "b1").status), (10, Status::Missing));
    assert!(has_note(&report, "need 2 runs"));
    run(&profiler, || call(&profiler, "x", || work(20)));
    assert_eq!(own(&profiler.report(), "x", "b1"), 20);
}

collector!(Loud, "loud", Heavy, [Metric::value("loud", "count", "").needs(Need::OwnPass)], |slots| slots[0].set(1));
collector!(
    Broken,
    "broken",
    User,
    [
        Metric::counter("a1", "count", "").unavailable("no luck"),
        Metric::counter("gone", "count", "").unavailable("unplugged")
    ],
    |_| ()
);
collector!(
    Rival,
    "rival",
    User,
    [Metric::counter("a2", "count", ""), Metric::counter("rare", "count", "").on_request()],
    |slots| slots[0].set(0)
);

#[test]
fn a_collector_that_disturbs_gets_a_pass_without_the_clock() {
    let report =
        measured(scripted("loud").collector(entry!(Loud)).runs(2), |profiler| call(profiler, "x", || work(10)));
    assert_eq!((report.rows[0].calls, value(&report, "x", "duration").calls, own(&report, "x", "loud")), (4, 2, 2));
}

#[test]
fn a_ratio_brings_in_its_inputs_keeps_them_together_and_comes_from_sums() {
    let mut lengths = [10, 1000].into_iter().cycle();
    let config =
        scripted("a1,a2,a3").derived("ratio", "({a3} + 10) / {A1}").derived("twice", "2 * {ratio}").warmup(0).runs(1);
    let report =
        measured(config, |profiler| (0..2).for_each(|_| call(profiler, "x", || work(lengths.next().unwrap()))));
    assert_eq!(value(&report, "x", "ratio").value, Some(3040.0 / 1010.0));
    assert_eq!(report.totals["twice"].value, Some(6080.0 / 1010.0));
    assert_eq!(report.notes, [""; 0]);
    assert!(has_note(&one_run(scripted("").derived("apart", "{a1} / {b1}"), |_| ()), "do not fit into one pass"));
}

#[test]
fn a_ratio_is_missing_when_an_input_is_or_when_it_divides_by_zero() {
    let config = scripted("")
        .collector(entry!(Broken))
        .derived("lost", "{gone} / {duration}")
        .derived("infinite", "{duration} / {gauge}");
    let report = one_run(config, |profiler| call(profiler, "x", || work(1)));
    assert!(["gone", "lost", "infinite"].iter().all(|name| value(&report, "x", name).status == Status::Missing));
    assert_eq!(report.metric("lost").unwrap().reason.as_deref(), Some("its input `gone` is unavailable"));
}

#[test]
fn the_first_collector_that_can_count_a_name_gets_it_unless_one_is_named() {
    let owners = |metrics| {
        let collectors = [entry!(Broken), entry!(Rival), entry!(Pmu<'a'>)]
            .into_iter()
            .fold(opmeter::Config::new(), opmeter::Config::collector);
        let report = one_run(collectors.builtin(false).metrics([metrics]), |_| ());
        report
            .metrics
            .iter()
            .map(|metric| format!("{} {}", metric.name, metric.collector))
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(owners("a1, A2, gone, a2"), "a1 pmu-a, a2 rival, gone broken");
    assert_eq!(owners("a2@pmu-a"), "a2 pmu-a");
    assert_eq!(owners("a2, a2@pmu-a, a2@rival"), "a2@rival rival, a2@pmu-a pmu-a");
    assert_eq!(owners(""), "a2 rival");
}

#[test]
fn bad_choices_are_refused_with_the_cause() {
    for (config, cause) in [
        (scripted("gone").collector(entry!(Broken)).strict(true), "`gone` cannot be counted: unplugged"),
        (scripted("guage"), "did you mean `gauge`?"),
        (scripted("gauge@scriptd"), "did you mean `scripted`?"),
        (scripted("gauge@clock"), "collector `clock` has no metric `gauge`"),
        (scripted("").derived("x", "{y}").derived("y", "{x}"), "depends on itself"),
        (scripted("").derived("x", "{duration} +"), "bad expression"),
        (scripted("").derived("x", "{duration"), "between `{` and `}`"),
        (scripted("").option("clock", "speed", 1), "has no option `speed`"),
        (scripted("").runs(0), "`runs` must be at least 1"),
    ] {
        let error = error_of(config);
        assert!(error.contains(cause), "{error}");
    }
}
