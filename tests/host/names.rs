//! Metrics whose names or units could be taken for something else.

use crate::support::*;
use opmeter::sdk::{DType, Metric, Role, Tensor, entry};
use opmeter::{Config, Format, FunctionOptions, ReportExt, View, profile_function};
use std::time::{Duration, Instant};

// It stands for CPU time: a counter of nanoseconds that is always on, and that hardly moves while the model sleeps.
collector!(Slow, "slow", Clock, [Metric::counter("cpu-time", "ns", "").always()], |slots| slots[0].set(NOW.get() / 50));
collector!(Impostor, "impostor", Clock, [Metric::counter("duration", "ns", "").always()], |slots| slots[0]
    .set(NOW.get()));
collector!(Quiet, "quiet", User, [Metric::counter("Duration", "count", "")], |slots| slots[0].set(NOW.get()));
collector!(
    Columns,
    "columns",
    User,
    ["calls", "run", "Count"].map(|name| Metric::counter(name, "count", "")),
    |slots| slots.iter_mut().for_each(|slot| slot.set(NOW.get()))
);

collector!(Rates, "rates", User, [Metric::counter("gflops", "count", "")], |slots| slots[0].set(NOW.get()));

fn with_slow_first() -> Config {
    Config::new().builtin(false).collector(entry!(Slow)).collector(entry!(Clock))
}

#[test]
fn only_the_wall_clock_gives_start_times_and_leads_the_table() {
    let report = one_run(with_slow_first().keep_calls(2), |profiler| {
        call(profiler, "first", || work(5000));
        call(profiler, "second", || work(5000));
    });
    assert_eq!(report.calls[1].start.unwrap() - report.calls[0].start.unwrap(), 5000);
    assert_eq!(report.metrics[0].name, "duration");
}

#[test]
fn only_the_wall_clock_decides_when_a_repeat_is_long_enough() {
    let report =
        profile_function(with_slow_first(), &FunctionOptions::new().min_repeat_ms(1.0), || work(1000)).unwrap();
    assert!((1000..1200).contains(&report.configuration["number"].as_u64().unwrap()));
}

#[test]
fn a_metric_named_duration_does_not_replace_the_time() {
    let impostor = || Config::new().collector(entry!(Impostor));
    for (config, other) in [
        (impostor().metrics(["os.cpu-time"]), "duration@impostor"),
        (impostor().metrics(["duration"]), "duration@impostor"),
        (impostor().metrics(["duration@impostor"]), "duration@impostor"),
        (impostor().metrics(["duration@time", "duration@impostor"]), "duration@impostor"),
        (Config::new().collector(entry!(Quiet)).metrics(["duration"]), "Duration@quiet"),
        (
            Config::new().collector(entry!(Slow)).metrics(["cpu-time"]).derived("duration", "50 * {cpu-time}"),
            "duration@derived",
        ),
    ] {
        let mut slept = Duration::ZERO;
        let report = one_run(config, |profiler| {
            call(profiler, "x", || {
                let began = Instant::now();
                std::thread::sleep(Duration::from_millis(1));
                work(50);
                slept = began.elapsed();
            })
        });
        assert!(own(&report, "x", "duration") as f64 >= 0.999 * slept.as_nanos() as f64, "{other}");
        assert_eq!(value(&report, "x", other).figure(report.metric(other).unwrap()), Some(50.0));
        assert!(has_note(&report, &format!("shown as `{other}`")), "{:?}", report.notes);
    }
}

#[test]
fn a_metric_named_like_a_formats_own_column_takes_nothing_from_it() {
    let config = scripted("calls,run,Count").collector(entry!(Columns)).keep_calls(1);
    let report = one_run(config, |profiler| call(profiler, "x", || work(7)));
    assert!(own(&report, "x", "calls") == 7 && has_note(&report, "`calls@columns`"));
    let json =
        |format| serde_json::from_str::<serde_json::Value>(&report.render(format, &View::new()).unwrap()).unwrap();
    let (span, record) = (&json(Format::Trace)["traceEvents"][2]["args"], &json(Format::TvmJson)["calls"][0]);
    assert_eq!([&span["run"], &span["run@columns"]], [1, 7]);
    assert_eq!([&record["Count"]["count"], &record["Count@columns"]["count"]], [1, 7]);
}

#[test]
fn a_plugins_metric_keeps_a_name_that_a_metric_of_work_has_too() {
    let config = Config::new().collector(entry!(Rates)).metrics(["gflops", "roof"]);
    let report = one_run(config, |profiler| call(profiler, "first", || work(5000)));
    assert_eq!(report.totals["gflops"].sum, Some(5000));
    assert!(report.metric("work.flops").unwrap().reason.as_ref().unwrap().contains("does not say what work"));
}

#[test]
fn under_a_users_own_executor_bandwidth_is_that_of_the_tensors_that_it_shows() {
    let report = one_run(Config::new().metrics(["bandwidth"]), |profiler| {
        let tensor = |role| [Tensor::new(role, DType::F32, &[250])];
        profiler.start_with(&profiler.site("copy", "Copy", "cpu0"), &tensor(Role::Input));
        profiler.stop_with(&tensor(Role::Output)).unwrap();
    });
    let values = &report.rows[0].values;
    assert_eq!(values["bandwidth"].value, Some(2000.0 / values["duration"].sum.unwrap() as f64));
}
