use crate::support::*;
use opmeter::{Format, GroupBy, Profiler, Report, ReportExt, View};
use opmeter_core::Outcome;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Step {
    Begin,
    End,
    CancelRun,
    Start(usize),
    Unnamed,
    Stop,
    StopAs(usize),
    Cancel,
    Work(u64),
    /// Many calls, so that the log is folded with others open.
    Burst,
    /// Leaves the slots in this mask unwritten.
    Spoil(u8),
}

fn scripts() -> impl Strategy<Value = Vec<Vec<Step>>> {
    let step = prop_oneof![
        4 => Just(Step::Begin),
        4 => Just(Step::End),
        1 => Just(Step::CancelRun),
        10 => (0..4usize).prop_map(Step::Start),
        2 => Just(Step::Unnamed),
        10 => Just(Step::Stop),
        2 => (0..4usize).prop_map(Step::StopAs),
        2 => Just(Step::Cancel),
        10 => (0..1000u64).prop_map(Step::Work),
        1 => Just(Step::Burst),
        3 => prop_oneof![Just(0), any::<u8>()].prop_map(Step::Spoil),
    ];
    prop::collection::vec(prop::collection::vec(step, 0..80), 1..4)
}

/// Plays one thread's steps. Returns the time in its runs and loose calls that counted, by its own reckoning.
fn play(profiler: &Profiler, steps: &[Step]) -> u64 {
    let site = |at: usize| profiler.site(&format!("n{at}"), ["A", "B"][at % 2], "cpu0");
    let (mut spoilt, mut counted) = (0, 0);
    // Open calls, as whether each has a site; the depths at which runs began; when the outermost run began.
    let (mut open, mut runs, mut began) = (Vec::new(), Vec::new(), None);
    for step in steps {
        let now = NOW.get();
        let values = [
            3 * now,
            2 * now,
            now + now / 3,
            (now << 36) % (1 << 48),
            now % 777,
            (now as f64).to_bits(),
            now % 5000,
            now % 9,
        ];
        (0..8).for_each(|slot| set_slot(slot, (spoilt >> slot & 1 == 0).then_some(values[slot])));
        // Calls outside a run are left to the property below: this reckoning is of whole runs.
        match *step {
            Step::Begin => {
                began = began.or((open.is_empty() && runs.is_empty()).then_some(now));
                runs.push(open.len());
                let _ = profiler.open_run("");
            }
            Step::End | Step::CancelRun => {
                let _ = profiler.end_run(if matches!(step, Step::End) { Outcome::Completed } else { Outcome::Failed });
                open.truncate(runs.pop().unwrap_or(0));
                if let (true, Some(began)) = (runs.is_empty(), began.take_if(|_| runs.is_empty())) {
                    counted += if matches!(step, Step::End) { now - began } else { 0 };
                }
            }
            Step::Start(at) => (profiler.start(&site(at)), open.push(true)).0,
            Step::Unnamed => (profiler.start_unnamed(), open.push(false)).0,
            Step::Stop => assert_eq!(profiler.stop().is_ok(), open.pop() == Some(true)),
            Step::StopAs(at) => assert_eq!(profiler.stop_as(|| site(at)).is_ok(), open.pop().is_some()),
            Step::Cancel => assert_eq!(profiler.cancel().is_ok(), open.pop().is_some()),
            Step::Work(length) => work(length),
            Step::Burst => (0..1100).for_each(|_| call(profiler, "burst", || work(1))),
            Step::Spoil(mask) => spoilt = mask,
        }
        if began.is_none() && open.is_empty() {
            runs.clear();
        }
    }
    counted
}

fn profile(threads: &[Vec<Step>]) -> (Report, u64) {
    let profiler = Profiler::new(
        scripted("scaled,wrapping,gauge,peak,shared,own,a1,a2,a3").derived("ratio", "{a1} / {duration}").keep_calls(20),
    )
    .unwrap();
    let counted = std::thread::scope(|scope| {
        let all: Vec<_> = threads.iter().map(|steps| scope.spawn(|| play(&profiler, steps))).collect();
        all.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    (checked(profiler.report()), counted)
}

fn through_json(report: &Report, view: &View) -> Report {
    checked(Report::from_json(&report.render(Format::Json, view).unwrap()).unwrap())
}

/// Makes a script that is one run after another, with nothing outside them.
fn in_runs(steps: &[Step]) -> Vec<Step> {
    let inner = |step: &&Step| !matches!(step, Step::Begin);
    let ended = |run: &[Step]| matches!(run.last(), Some(Step::End | Step::CancelRun));
    let runs = steps.split_inclusive(|step| matches!(step, Step::End | Step::CancelRun)).filter(|run| ended(run));
    runs.flat_map(|run| [&Step::Begin].into_iter().chain(run.iter().filter(inner))).cloned().collect()
}

const FORMATS: [Format; 7] =
    [Format::Table, Format::Json, Format::Csv, Format::Html, Format::TvmJson, Format::TvmCsv, Format::TvmTable];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_total_is_the_time_of_the_runs_that_ended(threads in scripts()) {
        let (report, counted) = profile(&threads.iter().map(|steps| in_runs(steps)).collect::<Vec<_>>());
        prop_assert_eq!(report.totals["duration"].sum.unwrap_or(0), counted as i64);
        prop_assert!(report.rows.iter().all(|row| row.values["duration"].self_sum >= Some(0) && row.values["duration"].calls == row.calls));
    }

    #[test]
    fn any_steps_reconcile_in_every_view(threads in scripts()) {
        let (report, counted) = profile(&threads);
        prop_assert!(report.totals["duration"].sum.unwrap_or(0) >= counted as i64);
        for view in [View::new().by(GroupBy::Op), View::new().by(GroupBy::Phase), View::new().filter("n1").sort("gauge"), View::new().subtract_overhead(true)] {
            through_json(&report, &view);
        }
        FORMATS.into_iter().for_each(|format| drop(report.render(format, &View::new().width(60)).unwrap()));
    }

    #[test]
    fn reports_survive_saving_loading_and_merging(first in scripts(), second in scripts()) {
        let parts = [profile(&first).0, profile(&second).0];
        prop_assert_eq!(&through_json(&parts[0], &View::new()), &parts[0]);
        let merged = checked(Report::merge(&parts).unwrap());
        prop_assert_eq!(&through_json(&merged, &View::new()), &merged);
        for (name, total) in &merged.totals {
            prop_assert_eq!(total.sum.unwrap_or(0), parts.iter().filter_map(|part| part.totals[name].sum).sum::<i64>());
        }
    }
}
