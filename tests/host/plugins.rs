use crate::support::*;
use opmeter::report::Status;
use opmeter::sdk::abi::*;
use opmeter::{Config, Profiler};
use std::mem::offset_of;

fn faulty() -> Config {
    Config::new().plugin(test_plugin()).metrics(["reads"])
}

#[test]
fn a_thread_may_outlive_the_profiler_whose_plugin_it_used() {
    for _ in 0..2000 {
        let profiler = Profiler::new(faulty()).unwrap();
        let uses_and_drops = move || {
            run(&profiler, || call(&profiler, "a", || ()));
            assert_eq!(own(&profiler.report(), "a", "reads"), 1);
        };
        std::thread::spawn(uses_and_drops).join().unwrap();
    }
    // And where another thread drops the profiler, so that the reader closes only as its thread exits.
    for _ in 0..200 {
        let profiler = std::sync::Arc::new(Profiler::new(faulty()).unwrap());
        let (shared, steps) = (profiler.clone(), std::sync::Barrier::new(2));
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                run(&shared, || call(&shared, "a", || ()));
                drop(shared);
                steps.wait();
                steps.wait();
            });
            steps.wait();
            drop(profiler);
            steps.wait();
            thread.join().unwrap();
        });
    }
}

#[test]
fn a_plugin_that_panics_is_retired_and_the_rest_goes_on() {
    let mut outputs = Vec::new();
    let report = measured(faulty().option("faulty", "panic_at", 3).warmup(0).runs(5), |profiler| {
        call(profiler, "a", || outputs.push(outputs.len()))
    });
    assert_eq!(outputs, [0, 1, 2, 3, 4]);
    assert_eq!(report.notes, ["collector `faulty` failed and was retired: it panicked: told to"]);
    let [duration, reads] = ["duration", "reads"].map(|metric| value(&report, "a", metric));
    assert_eq!((duration.status, duration.calls, reads.runs, reads.sum), (Status::Exact, 5, 2, Some(2)));
}

#[test]
fn a_bad_option_names_the_plugin_and_the_value() {
    let error = error_of(faulty().option("faulty", "panic_at", "soon"));
    assert!(error.contains("libopmeter_test_plugin.so") && error.contains("`panic_at` cannot be `soon`"), "{error}");
}

/// The C side checks the same table, in `tests/python/test_c.py`.
#[test]
fn the_records_of_abi_1_0_are_frozen() {
    let mut ours = std::collections::HashMap::new();
    macro_rules! record {
        ($type:ident: $($field:ident)+) => {
            ours.insert(stringify!($type).to_string(), size_of::<$type>());
            $(ours.insert(format!("{}.{}", stringify!($type), stringify!($field)), offset_of!($type, $field));)+
        };
    }
    record!(OpmeterSlot: value state reserved);
    record!(OpmeterError: message);
    record!(OpmeterMetric: size name unit description unavailable resource modulus scale kind numeric_type aggregation scope flags needs pass enabled_slot running_slot reserved);
    record!(OpmeterOption: size name help default_value);
    record!(OpmeterRequest: size names sets option_values name_count flags);
    record!(OpmeterHost: size context declare note);
    record!(OpmeterSite: size name op device shapes id);
    record!(OpmeterTensor: size shape data rank role code bits lanes reserved);
    record!(OpmeterCall: size site tensors error tensor_count depth flags reserved);
    record!(OpmeterDescriptor: size abi_major abi_minor name create start stop destroy open_reader close_reader prepare cancel resolve description options option_count cost);
    for line in include_str!("../fixtures/v1/layout.txt")
        .lines()
        .filter(|line| !line.starts_with('#') && !line.starts_with("OpmeterFunctionOptions"))
    {
        let mut words = line
            .split_whitespace()
            .map(|word| word.split_once('=').unwrap())
            .map(|(name, it)| (name, it.parse::<usize>().unwrap()));
        let (record, size) = words.next().unwrap();
        assert!(ours[record] == size || ours[record] > size && line.contains(" size=0"), "{record}");
        words.for_each(|(field, offset)| assert_eq!(ours[&format!("{record}.{field}")], offset, "{record}.{field}"));
    }
}
