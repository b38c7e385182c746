//! From a TVM report's JSON to a table.

use crate::compare::interleave;
use opmeter::{Report, ReportExt};
use std::hint::black_box;

fn tvm_report(calls: usize) -> String {
    let call = |at: usize| {
        serde_json::json!({
            "Name": {"string": format!("fused_nn_conv2d_add_{}", at % 200)}, "Device": {"string": "cpu0"}, "Count": {"count": 1},
            "Duration (us)": {"microseconds": 1.0 + (at % 997) as f64 / 7.0}, "Percent": {"percent": 1.0 / calls as f64},
            "Argument Shapes": {"string": "float32[1, 64, 56, 56], float32[64, 64, 3, 3], float32[1, 64, 56, 56]"},
        })
        .to_string()
    };
    let calls: Vec<_> = (0..calls).map(call).collect();
    format!(
        r#"{{"calls":[{}],"device_metrics":{{"cpu0":{{"Duration (us)":{{"microseconds":{}}}}}}}}}"#,
        calls.join(","),
        200 * calls.len()
    )
}

pub fn run() {
    let [small, large] = [100_000, 1_000_000].map(tvm_report);
    let [mut a, mut b] = [&small, &large].map(|text| move || drop(black_box(Report::from_json(text).unwrap().table())));
    let mut parse = || drop(black_box(serde_json::from_str::<serde_json::Value>(&small).unwrap()));
    let rounds = interleave(9, 1, &mut [&mut parse, &mut a, &mut b]);
    rounds.print("100,000 TVM calls to a table / serde_json's parse", 1, 0, Some(3.0));
    rounds.print("1,000,000 calls / 100,000", 2, 1, Some(12.0));
}
