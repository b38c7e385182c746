//! Taking ratios: the sides take turns, so that a machine's drift falls on all alike.

use std::time::Instant;

/// For each round, the nanoseconds that one step of each side took.
pub struct Rounds(pub Vec<Vec<f64>>);

/// Runs each side, which makes `steps` steps, once in each round. A first round is thrown away.
pub fn interleave(rounds: usize, steps: usize, sides: &mut [&mut dyn FnMut()]) -> Rounds {
    let round = |first: usize| {
        let mut times = vec![0.0; sides.len()];
        for at in (0..sides.len()).map(|at| (first + at) % times.len()).collect::<Vec<_>>() {
            let began = Instant::now();
            sides[at]();
            times[at] = began.elapsed().as_nanos() as f64 / steps as f64;
        }
        times
    };
    Rounds((0..=rounds).map(round).skip(1).collect())
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    opmeter_core::median(values).unwrap()
}

impl Rounds {
    /// Prints the median over rounds of one side's time divided by another's.
    pub fn print(&self, title: &str, ours: usize, peer: usize, target: Option<f64>) {
        let [a, b] = [ours, peer].map(|side| median(self.0.iter().map(|times| times[side])));
        print_ratio(
            title,
            median(self.0.iter().map(|times| times[ours] / times[peer])),
            &if b > 1e6 { format!("{:.2} / {:.2} ms", a / 1e6, b / 1e6) } else { format!("{a:.1} / {b:.1} ns") },
            target,
        );
    }
}

pub fn print_ratio(title: &str, ratio: f64, detail: &str, target: Option<f64>) {
    let verdict = target
        .map_or(String::new(), |target| format!("target {target}  {}", if ratio <= target { "met" } else { "MISSED" }));
    println!("{title:62} {ratio:6.3}x  {detail:30} {verdict}");
}
