//! Comparing two models in turns, on a scripted machine whose speed keeps changing.

use crate::support::*;
use opmeter::{Diff, DiffOptions, Verdict};
use opmeter_report::Turns;
use serde_json::{Value, json};

const LENGTHS: [f64; 4] = [5000.0, 25_000.0, 70_000.0, 100.0];

/// The new model's rows take `factors` times as long. Between rounds the machine's speed moves threefold, and one
/// run in ten is disturbed.
fn compared(seed: u64, factors: [f64; 4], most_runs: u64) -> (Diff, u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut turns = Turns::new(DiffOptions::new().threshold(10.0), Some(most_runs)).unwrap();
    for rounds in 1.. {
        let slowness = 1.0 + 2.0 * random.f64();
        let reports = [[1.0; 4], factors].map(|factors| {
            let run = |_| {
                let disturbance = if random.u8(..10) == 0 { 20.0 } else { 1.0 };
                let length =
                    |row: usize| LENGTHS[row] * factors[row] * slowness * disturbance * (0.9 + 0.2 * random.f64());
                Vec::from_iter((0..4).map(length).map(|length| length as u64))
            };
            of_runs(&[0, 1, 2].map(run))
        });
        if !turns.add(reports).unwrap() {
            return (turns.diff().unwrap(), 3 * rounds);
        }
    }
    unreachable!()
}

fn verdicts(diff: &Diff) -> Vec<Verdict> {
    diff.changes.iter().map(|change| change.verdict).collect()
}

fn field(diff: &Diff, change: usize, name: &str) -> Value {
    json!(diff.changes[change])[name].clone()
}

#[test]
fn a_slower_row_is_found_through_the_drift_with_an_interval_that_holds_the_truth_and_then_it_stops() {
    for seed in 0..20 {
        let (diff, runs) = compared(seed, [1.3, 1.0, 1.0, 1.5], 3000);
        assert_eq!(verdicts(&diff), [Verdict::Same, Verdict::Higher, Verdict::Same, Verdict::Same, Verdict::Noise]);
        let [least, greatest] = serde_json::from_value::<[f64; 2]>(field(&diff, 1, "interval")).unwrap();
        assert!(10.0 < least && least <= 30.0 && 30.0 <= greatest && runs < 400, "{diff}");
    }
}

#[test]
fn the_same_model_is_unchanged() {
    for seed in 0..20 {
        let (diff, _) = compared(seed, [1.0; 4], 3000);
        assert!(diff.to_string().contains("Unchanged."), "{diff}");
    }
}

#[test]
fn too_few_runs_are_inconclusive_however_large_the_change() {
    let (diff, runs) = compared(1, [11.0; 4], 6);
    assert_eq!((runs, diff.changes[0].verdict, field(&diff, 0, "interval")), (6, Verdict::Inconclusive, Value::Null));
    let text = diff.to_string();
    let advised = text.split("--runs ").nth(1).unwrap().split('`').next().unwrap().parse().unwrap();
    assert!(compared(1, [11.0; 4], advised).0.changes[0].is_regression, "{text}");
}

#[test]
fn a_change_right_at_the_threshold_is_inconclusive() {
    let (diff, runs) = compared(1, [1.0, 1.1, 1.0, 1.0], 150);
    assert_eq!((diff.changes[2].verdict, runs), (Verdict::Inconclusive, 150), "{diff}");
}

#[test]
fn slow_runs_that_keep_coming_on_the_new_side_are_a_regression_though_its_median_is_lower() {
    let mut turns = Turns::new(DiffOptions::new(), None).unwrap();
    while turns
        .add([of_runs(&[vec![2000], vec![2000], vec![2000]]), of_runs(&[vec![1500], vec![30_000], vec![1500]])])
        .unwrap()
    {}
    let diff = turns.diff().unwrap();
    assert!(diff.changes[0].is_regression && diff.changes[0].new == Some(11_000.0), "{diff}");
    assert!(diff.warnings[0].contains("mean run"));
}

/// The total's interval may miss with a chance of 0.005, and that of each of four rows with 0.00125, half of it at each
/// end. Of 20 fair coins, at most 2, 3 and 4 show heads with the chances 0.0002, 0.0013 and 0.0059.
#[test]
fn the_interval_is_that_of_the_sign_test() {
    let mut turns = Turns::new(DiffOptions::new(), None).unwrap();
    for percent in 1..=20 {
        turns.add([of_runs(&[vec![100; 4]]), of_runs(&[vec![100 + percent; 4]])]).unwrap();
    }
    let diff = turns.diff().unwrap();
    assert_eq!((field(&diff, 0, "interval"), diff.changes[0].percent), (json!([4.0, 17.0]), Some(10.5)));
    assert_eq!(field(&diff, 1, "interval"), json!([3.0, 18.0]));
}
