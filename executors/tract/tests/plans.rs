//! Real plans, with and without the profiler.

use opmeter::{Config, FunctionOptions};
use opmeter_tract::{Profiled, isolate, onnx};

fn bytes(outputs: &[tract_onnx::prelude::TValue]) -> Vec<Vec<u8>> {
    outputs.iter().map(|output| output.as_bytes().to_vec()).collect()
}

fn example() -> onnx::Model {
    onnx::load_with_defaults("../../examples/model.onnx".as_ref()).unwrap()
}

#[test]
fn outputs_are_bit_identical_in_every_pass_and_in_isolation() {
    let model = example();
    let expected = bytes(&model.plan.run(model.inputs.clone()).unwrap());
    let profiled =
        Profiled::new(&model.plan, Config::new().metrics(["page-faults", "tensors.nans", "bandwidth"])).unwrap();
    (0..2).for_each(|_| assert_eq!(bytes(&profiled.run(model.inputs.clone()).unwrap()), expected));
    let report = profiled.profiler().report();
    assert_eq!(
        report.row("attn.softmax").map(|row| (&*row.op, &*row.device, &*row.shapes, row.calls)),
        Some(("Softmax", "cpu0", "float32[4, 256, 256]", 2))
    );

    // The softmax and the tanh work in place.
    let (outputs, alone) =
        isolate(&model.plan, &model.inputs, Config::new(), &FunctionOptions::new().warmup(1).number(2).repeat(3))
            .unwrap();
    assert_eq!(bytes(&outputs), expected);
    assert!(
        alone
            .rows
            .iter()
            .map(|row| (&row.name, &row.shapes))
            .eq(report.rows.iter().map(|row| (&row.name, &row.shapes)))
    );
    assert!(
        alone.configuration["isolated"] == true
            && alone.rows.iter().all(|row| row.values["duration"].repeats.len() == 3)
    );
}

#[test]
fn profile_makes_the_stated_runs_and_a_bad_input_is_an_error() {
    let model = example();
    let report = opmeter_tract::profile(&model.plan, &model.inputs, Config::new().warmup(1).runs(3)).unwrap();
    assert!(!report.rows.is_empty() && report.rows.iter().all(|row| row.calls == 3));
    assert!(opmeter_tract::profile(&model.plan, &[], Config::new()).is_err());
}

#[test]
#[ignore = "it needs MiniLM, which scripts/test downloads"]
fn minilm_gets_valid_token_ids_and_gives_bit_identical_outputs() {
    let path =
        std::env::var_os("OPMETER_TEST_MINILM").expect("OPMETER_TEST_MINILM should be the path of its ONNX file");
    let model = onnx::load_with_defaults(path.as_ref()).unwrap();
    let ids: Vec<_> = model.inputs[0].as_bytes().as_chunks().0.iter().map(|&bytes| i64::from_ne_bytes(bytes)).collect();
    assert!(ids.len() == 32 && ids.iter().all(|id| (0..30522).contains(id)) && ids.iter().any(|&id| id > 1000));
    let profiled = Profiled::new(&model.plan, Config::new()).unwrap();
    assert_eq!(
        bytes(&profiled.run(model.inputs.clone()).unwrap()),
        bytes(&model.plan.run(model.inputs.clone()).unwrap())
    );
}
