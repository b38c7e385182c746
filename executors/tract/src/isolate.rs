//! Measuring each node by itself.

use crate::hook::{TRACT, sites, with_views};
use crate::work::NodeCall;
use opmeter::sdk::Role;
use opmeter::{Config, FunctionOptions, Report};
use opmeter_core::{Isolation, Subject};
use opmeter_onnx::Structure;
use std::sync::Arc;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::dyn_clone;
use tract_onnx::tract_core::internal::{DimLike, EvalContext, OpState};
use tract_onnx::tract_core::plan::eval;

/// The most memory that one repeat's copies of the inputs may take.
const COPIES_LIMIT: usize = 256 << 20;

/// Runs the plan once, and on the way measures each node by itself on the inputs that it has.
/// Returns the plan's outputs, which are those of a plain run, and the report.
pub fn isolate(
    plan: &Arc<TypedSimplePlan>,
    inputs: &[TValue],
    config: Config,
    options: &FunctionOptions,
) -> TractResult<(TVec<TValue>, Report)> {
    isolate_in(&Structure::default(), plan, inputs, config, options)
}

/// As `isolate`, with the structure of the model's file.
#[doc(hidden)]
pub fn isolate_in(
    structure: &Structure,
    plan: &Arc<TypedSimplePlan>,
    inputs: &[TValue],
    config: Config,
    options: &FunctionOptions,
) -> TractResult<(TVec<TValue>, Report)> {
    let mut isolation = Isolation::new(config, TRACT, options)?;
    let sites = sites(plan, isolation.profiler(), structure);
    let outputs = plan.spawn()?.run_plan_with_eval(inputs.into(), |context, state, node, inputs| {
        if let Some(site) = &sites[node.id] {
            let mut alone = Alone {
                context,
                node,
                state: state.as_deref(),
                inputs: &inputs,
                copies: Vec::new(),
                spent: Vec::new(),
                error: None,
            };
            let work = NodeCall { model: plan.model(), node, inputs: &inputs, symbols: context.symbols }.work();
            with_views(&inputs, Role::Input, false, |views| isolation.measure(site, views, work, &mut alone));
            alone.error.map_or(Ok(()), Err)?;
        }
        eval(context, state, node, inputs)
    })?;
    Ok((outputs, isolation.report()))
}

type State = Option<Box<dyn OpState>>;

struct Alone<'a> {
    context: &'a EvalContext<'a>,
    node: &'a TypedNode,
    state: Option<&'a (dyn OpState + 'static)>,
    inputs: &'a [TValue],
    /// Each call gets its own state, and its own copy of the inputs that the node could overwrite.
    copies: Vec<(State, TVec<TValue>)>,
    /// Outputs, kept so that they are freed outside the window, as in a plain run.
    spent: Vec<(State, TVec<TValue>)>,
    error: Option<TractError>,
}

impl Subject for Alone<'_> {
    fn set_up(&mut self, number: u64) {
        self.spent.clear();
        self.spent.reserve(number as usize);
        let copy = |input: &TValue| if input.is_exclusive() { input.deep_clone().into() } else { input.clone() };
        self.copies = (0..number)
            .map(|_| (self.state.map(dyn_clone::clone_box), self.inputs.iter().map(copy).collect()))
            .collect();
    }

    fn call(&mut self, _: u64) {
        while let Some((mut state, inputs)) = self.copies.pop() {
            match eval(self.context, state.as_deref_mut(), self.node, inputs) {
                Ok(outputs) => self.spent.push((state, outputs)),
                Err(error) => return self.error = Some(error),
            }
        }
    }

    fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    fn most_calls(&self) -> u64 {
        let inputs = self
            .inputs
            .iter()
            .filter(|input| input.is_exclusive())
            .map(|input| input.len() * input.datum_type().size_of());
        let outputs = self.node.outputs.iter().map(|output| output.fact.mem_size().to_usize().unwrap_or(1 << 20));
        (COPIES_LIMIT / (256 + inputs.chain(outputs).sum::<usize>())) as u64
    }
}
