//! A real model with and without the profiler. `scripts/bench tract` runs it.

#[path = "../../../benches/overhead/compare.rs"]
mod compare;

use opmeter::Config;
use opmeter_tract::{Profiled, onnx};

fn main() {
    let Some(path) = std::env::args().nth(2) else { return println!("run this through scripts/bench") };
    let model = onnx::load_with_defaults(path.as_ref()).unwrap();
    let profiled = |metrics| Profiled::new(&model.plan, Config::new().metrics([metrics]).strict(true)).unwrap();
    let [timed, counted] = ["duration", "task-clock,page-faults,minor-faults"].map(profiled);
    let [mut a, mut b] = [&timed, &counted].map(|profiled| || drop(profiled.run(model.inputs.clone()).unwrap()));
    let [mut plain, mut again] = [(); 2].map(|()| || drop(model.plan.run(model.inputs.clone()).unwrap()));
    let rounds = compare::interleave(400, 1, &mut [&mut plain, &mut a, &mut b, &mut again]);
    rounds.print("MiniLM in tract with duration / no profiler", 1, 0, Some(1.01));
    rounds.print("With three counters as well / no profiler", 2, 0, Some(1.02));
    rounds.print("No profiler / no profiler, which shows the noise", 3, 0, None);

    let sampled = Profiled::new(&model.plan, Config::new().metrics(["duration"]).sample(100)).unwrap();
    let mut sampled_run = || drop(sampled.run(model.inputs.clone()).unwrap());
    // The median round is one that sampling left out. The measured hundredth costs what the first line says.
    let rounds = compare::interleave(200, 1, &mut [&mut plain, &mut sampled_run]);
    rounds.print("A run that sampling leaves out / no profiler", 1, 0, None);
}
