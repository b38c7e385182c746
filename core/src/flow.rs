//! Live bytes: the memory that the outputs of calls hold while each call runs.

use crate::site::Site;
use crate::work::Amount;

/// The calls of one run of a model in their order, with whose outputs each one takes.
#[derive(Clone, Default)]
pub struct Flow {
    /// One for each call.
    pub steps: Vec<Step>,
    /// Whether some of what the steps take had to be guessed.
    pub is_estimate: bool,
}

/// One call of a flow.
#[derive(Clone)]
pub struct Step {
    /// Its site, with any shapes.
    pub site: Site,
    /// The places of the earlier steps whose outputs it takes. That of a view takes only the tensor that it shows.
    pub inputs: Vec<usize>,
    /// Whether the run returns one of its outputs.
    pub is_result: bool,
}

impl Flow {
    /// The live bytes at each step, from the size of each step's outputs. A step whose outputs take no memory is a view,
    /// which keeps its inputs alive.
    pub(crate) fn live_bytes(&self, outputs: &[Amount]) -> Vec<Amount> {
        let count = self.steps.len();
        let mut last_uses = Vec::from_iter(0..count);
        for (place, step) in self.steps.iter().enumerate().rev() {
            if step.is_result {
                last_uses[place] = count - 1;
            }
            let needed_until = if outputs[place].number() == Some(0) { last_uses[place] } else { place };
            for &input in &step.inputs {
                last_uses[input] = last_uses[input].max(needed_until);
            }
        }

        let is_exact = !self.is_estimate && outputs.iter().all(|bytes| matches!(bytes, Amount::Exact(_)));
        let (mut freed_after, mut live, mut at_each_step) = (vec![0u64; count], 0u64, Vec::new());
        for (place, output) in outputs.iter().enumerate() {
            let bytes = output.number().unwrap_or(0);
            live = live.saturating_add(bytes);
            freed_after[last_uses[place]] = freed_after[last_uses[place]].saturating_add(bytes);
            at_each_step.push(if is_exact { Amount::Exact(live) } else { Amount::Estimated(live) });
            live = live.saturating_sub(freed_after[place]);
        }
        at_each_step
    }
}
