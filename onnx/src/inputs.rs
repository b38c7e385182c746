//! A model's inputs: read from .npy files, or made from a fixed seed.

use crate::array::{Array, Element};
use crate::conventions::{Decoder, is_factor};
use crate::graph::{Declared, Graph};
use crate::memory::fits_in_memory;
use crate::sizes::{Sizes, unknown_name};
use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// How many tensors a generated sequence has.
const SEQUENCE_LENGTH: usize = 2;

/// What the user has said about the inputs.
#[derive(Clone, Default)]
pub struct Choices {
    /// Sizes of symbolic dimensions, by name.
    pub dims: Vec<(String, usize)>,
    /// Files with the values of inputs, by name.
    pub files: Vec<(String, PathBuf)>,
}

/// The value of one input.
pub struct Input {
    /// As in the model.
    pub name: String,
    /// One, unless it is a sequence.
    pub arrays: Vec<Array>,
    /// Whether the model takes a sequence of tensors.
    pub is_sequence: bool,
}

/// Values for all of a model's inputs.
pub struct Inputs {
    /// In the model's order.
    pub values: Vec<Input>,
    /// Each symbolic dimension's size.
    pub dims: BTreeMap<String, usize>,
    /// The dimensions that got a default.
    pub defaulted: Vec<String>,
}

/// What the elements of a generated tensor are.
#[derive(Clone, Copy)]
enum Fill {
    /// In [-1, 1).
    Floats,
    Bytes,
    /// Below this size.
    Indices(usize),
    Constant(f64),
}

/// All that is known before any value is made.
struct Planned<'a> {
    sizes: Sizes<'a>,
    given: Vec<Option<Array>>,
    shapes: Vec<Vec<usize>>,
}

impl Inputs {
    /// Finds every mistake in the choices, and generates nothing.
    pub fn check(graph: &Graph, choices: &Choices) -> Result<()> {
        plan(graph, choices).map(drop)
    }

    /// The same choices always give the same values.
    pub fn make(graph: &Graph, choices: &Choices) -> Result<Self> {
        let Planned { sizes, given, shapes } = plan(graph, choices)?;
        let (mut values, mut random) = (Vec::new(), Rng::with_seed(0));
        for (place, (input, given)) in graph.inputs.iter().zip(given).enumerate() {
            let (fill, count) = (fill_of(graph, place, &shapes), if input.is_sequence { SEQUENCE_LENGTH } else { 1 });
            let arrays = match given {
                Some(array) => vec![array],
                None => (0..count).map(|_| generate(input.element, &shapes[place], fill, &mut random)).collect(),
            };
            values.push(Input { name: input.name.clone(), arrays, is_sequence: input.is_sequence });
        }
        Ok(Self { values, dims: sizes.known, defaulted: sizes.defaulted })
    }
}

fn plan<'a>(graph: &'a Graph, choices: &Choices) -> Result<Planned<'a>> {
    let mut sizes = Sizes::new(graph, &choices.dims)?;
    if let Some((wrong, _)) =
        choices.files.iter().find(|(name, _)| graph.inputs.iter().all(|input| input.name != *name))
    {
        return unknown_name("input", wrong, graph.inputs.iter().map(|input| &*input.name).collect());
    }
    let mut given = Vec::new();
    for input in &graph.inputs {
        let file = choices.files.iter().rfind(|(name, _)| *name == input.name);
        given.push(file.map(|(_, path)| read_given(input, path, &mut sizes)).transpose()?);
    }

    let (mut shapes, mut bytes) = (Vec::new(), 0.0);
    for ((input, given), shape) in graph.inputs.iter().zip(&given).zip(sizes.shapes()?) {
        let name = &input.name;
        let Some(shape) = given.as_ref().map(|array| array.shape.clone()).or(shape) else {
            bail!("the model does not state the rank of its input `{name}`; give it with --input {name}=FILE.npy");
        };
        // The executor gets a copy.
        bytes = fits_in_memory(&shape, 2 * input.element.size(), bytes, &format!("input `{name}`"))?;
        shapes.push(shape);
    }
    Ok(Planned { sizes, given, shapes })
}

fn read_given(input: &Declared, path: &std::path::Path, sizes: &mut Sizes<'_>) -> Result<Array> {
    let (array, file) = (Array::read_npy(path)?, path.display().to_string());
    sizes.take_from_file(input, &array.shape, &file)?;
    let (name, wanted, found) = (&input.name, input.element, array.element);
    ensure!(found == wanted, "input `{name}` must have the type {wanted}, but {file} has {found}");
    Ok(array)
}

fn fill_of(graph: &Graph, place: usize, shapes: &[Vec<usize>]) -> Fill {
    let Declared { name, element, .. } = &graph.inputs[place];
    if let Some(decoder) = Decoder::of(graph).filter(|decoder| decoder.uses_past == Some(place)) {
        return Fill::Constant(if shapes[decoder.past].contains(&0) { 0.0 } else { 1.0 });
    }
    match graph.table_size(name) {
        _ if is_factor(name) => Fill::Constant(1.0),
        _ if element.is_float() => Fill::Floats,
        Some(size) => Fill::Indices(size),
        None if matches!(element, Element::Int(1) | Element::Uint(1)) => Fill::Bytes,
        // Such as a mask.
        None => Fill::Constant(1.0),
    }
}

fn generate(element: Element, shape: &[usize], fill: Fill, random: &mut Rng) -> Array {
    let count: usize = shape.iter().product();
    let mut bytes = Vec::with_capacity(count * element.size());
    let greatest = match element {
        Element::Int(size @ ..8) => 1 << (8 * size - 1),
        _ => usize::MAX,
    };
    for _ in 0..count {
        let number = match fill {
            Fill::Floats => f64::from(2.0 * random.f32() - 1.0),
            Fill::Bytes => f64::from(random.i8(0..)),
            Fill::Indices(size) => random.i64(0..size.min(greatest) as i64) as f64,
            Fill::Constant(number) => number,
        };
        element.write(number, &mut bytes);
    }
    Array { element, shape: shape.into(), bytes }
}
