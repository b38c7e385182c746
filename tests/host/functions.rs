use crate::support::*;
use opmeter::report::Number;
use opmeter::{Format, FunctionOptions, Report, ReportExt, View, profile_function, profile_function_with_setup};
use std::cell::Cell;

#[test]
fn the_function_and_its_set_up_are_called_as_often_as_documented() {
    let (calls, setups) = (Cell::new(0), Cell::new(0));
    let options = FunctionOptions::new().warmup(3).number(4).repeat(5);
    let setup = || (setups.set(setups.get() + 1), work(1000)).1;
    let report = checked(
        profile_function_with_setup(scripted("a1,b2"), &options, setup, || (calls.set(calls.get() + 1), work(7)))
            .unwrap(),
    );
    assert_eq!((calls.get(), setups.get(), report.rows[0].calls), (3 + 2 * 5 * 4, 1 + 2 * 5, 40));
    assert_eq!(value(&report, "function", "duration").repeats, [7.0; 10]);
    assert_eq!(value(&report, "function", "b2").repeats, [14.0; 5]);
}

#[test]
fn every_repeat_is_kept_and_an_outlier_is_named() {
    let mut lengths = [100, 102, 98, 100, 600].into_iter();
    let config = scripted("").derived("double", "2 * {duration}");
    let report =
        checked(profile_function(config, &FunctionOptions::new().warmup(0), || work(lengths.next().unwrap())).unwrap());
    let it = value(&report, "function", "duration");
    assert_eq!(
        (it.mean, it.median, it.max, it.run_stddev),
        (Some(200.0), Some(Number::Float(100.0)), Some(Number::Float(600.0)), Some(50002f64.sqrt()))
    );
    assert_eq!(value(&report, "function", "double").repeats, [200.0, 204.0, 196.0, 200.0, 1200.0]);
    assert!(has_note(&report, "`duration` has outliers"));
    assert_eq!(Report::from_json(&report.render(Format::Json, &View::new()).unwrap()).unwrap(), report);
}

#[test]
fn min_repeat_ms_grows_number() {
    let report = profile_function(scripted(""), &FunctionOptions::new().min_repeat_ms(1.0), || work(10)).unwrap();
    assert!((100_000..120_000).contains(&report.configuration["number"].as_u64().unwrap()));
}

#[test]
fn a_clock_that_stands_still_ends_the_search() {
    let mut calls = 0;
    let config = scripted("").derived("rate", "1 / {duration}");
    let report =
        checked(profile_function(config, &FunctionOptions::new().min_repeat_ms(100.0), || calls += 1).unwrap());
    assert!(calls <= 10 + 6 * (1 << 20));
    for format in [Format::Json, Format::Table, Format::Csv] {
        let text = report.render(format, &View::new()).unwrap();
        assert!(!["NaN", "inf", "null"].iter().any(|word| text.contains(word)), "{text}");
    }
}

#[test]
fn bad_options_are_refused_by_name() {
    let new = FunctionOptions::new;
    for (options, name) in [
        (new().number(0), "`number`"),
        (new().repeat(0), "`repeat`"),
        (new().cooldown_ms(-1.0), "`cooldown_ms`"),
        (new().min_repeat_ms(f64::NAN), "`min_repeat_ms`"),
    ] {
        assert!(profile_function(scripted(""), &options, || ()).unwrap_err().to_string().starts_with(name));
    }
}
