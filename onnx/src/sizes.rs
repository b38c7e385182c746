//! Choosing a size for each symbolic dimension: the user's, a file's, what arithmetic gives, or a default.

use crate::conventions::{Decoder, needed_size, twin_of};
use crate::expression::Expression;
use crate::graph::{Declared, Dim, Graph};
use anyhow::{Context, Result, bail, ensure};
use opmeter_core::suggestion;
use std::collections::{BTreeMap, BTreeSet};

/// The default for the first dimension of an input, which is usually the batch.
const FIRST_DEFAULT: usize = 1;
const OTHER_DEFAULT: usize = 32;

pub struct Sizes<'a> {
    graph: &'a Graph,
    /// Each name that has its size.
    pub known: BTreeMap<String, usize>,
    /// Those that got a default.
    pub defaulted: Vec<String>,
    /// The names that stand alone as some dimension.
    plain_names: BTreeSet<&'a str>,
}

/// Each symbolic dimension, with its input and its axis.
fn symbolic_dims(graph: &Graph) -> Vec<(&str, &Declared, usize)> {
    let mut dims = Vec::new();
    for input in &graph.inputs {
        for (axis, dim) in input.shape.iter().flatten().enumerate() {
            if let Dim::Symbolic(name) = dim {
                dims.push((name.as_str(), input, axis));
            }
        }
    }
    dims
}

pub fn unknown_name<T>(what: &str, wrong: &str, known: BTreeSet<&str>) -> Result<T> {
    const MOST_LISTED: usize = 12;
    let mut all = Vec::from_iter(known.iter().copied().take(MOST_LISTED)).join(", ");
    match known.len() {
        0 => all += "none",
        count if count > MOST_LISTED => all += " and more",
        _ => (),
    }
    bail!("the model has no {what} `{wrong}`{} (it has {all})", suggestion(wrong, known))
}

/// The model's own name for what the user typed. Spaces do not matter, and `INPUT.AXIS` serves for any dimension.
fn name_in_model(graph: &Graph, typed: &str) -> Result<String> {
    let (dims, unspaced) = (symbolic_dims(graph), |text: &str| text.replace(' ', ""));
    for (name, input, axis) in &dims {
        if unspaced(name) == unspaced(typed) || typed == format!("{}.{axis}", input.name) {
            return Ok(name.to_string());
        }
    }
    let names: BTreeSet<_> = dims.iter().map(|(name, ..)| *name).collect();
    let mut expressions = names.iter().filter_map(|name| Expression::parse(name));
    if expressions.any(|expression| expression.names().iter().any(|name| name == typed)) {
        return Ok(typed.into());
    }
    unknown_name("symbolic dimension", typed, names)
}

impl<'a> Sizes<'a> {
    pub fn new(graph: &'a Graph, chosen: &[(String, usize)]) -> Result<Self> {
        let (mut known, mut spellings) = (BTreeMap::new(), BTreeMap::new());
        for (typed, size) in chosen {
            let name = name_in_model(graph, typed)?;
            if let Some(other) = spellings.insert(name.clone(), typed) {
                bail!("`{other}` and `{typed}` are the same dimension; give --dim for only one of them");
            }
            known.insert(name, *size);
        }
        let names = symbolic_dims(graph).into_iter().map(|(name, ..)| name);
        let plain_names = names.filter(|name| Expression::parse(name).is_none()).collect();
        Ok(Self { graph, known, defaulted: Vec::new(), plain_names })
    }

    /// Checks the shape of a file's tensor, and takes the sizes of symbolic dimensions from it.
    pub fn take_from_file(&mut self, input: &Declared, shape: &[usize], file: &str) -> Result<()> {
        let Some(dims) = &input.shape else { return Ok(()) };
        let text = |dim: &Dim| match dim {
            Dim::Fixed(size) => size.to_string(),
            Dim::Symbolic(name) => self.known.get(name).map_or(name.clone(), |size| format!("{name}={size}")),
        };
        let wanted = dims.iter().map(text).collect::<Vec<_>>().join(", ");
        let agrees = |(dim, &size): (&Dim, &usize)| match dim {
            Dim::Fixed(fixed) => *fixed == size,
            Dim::Symbolic(name) => *self.known.entry(name.clone()).or_insert(size) == size,
        };
        let fits = dims.len() == shape.len() && dims.iter().zip(shape).all(agrees);
        ensure!(fits, "input `{}` must have the shape [{wanted}], but {file} has {shape:?}", input.name);
        Ok(())
    }

    /// The shape of each input. `None` for one whose rank the model does not state.
    pub fn shapes(&mut self) -> Result<Vec<Option<Vec<usize>>>> {
        let (graph, dims) = (self.graph, symbolic_dims(self.graph));
        if let Some(decoder) = Decoder::of(graph) {
            self.default_to_one_token(&decoder)?;
        }
        let mask = Decoder::of(graph).and_then(|decoder| self.open_mask(&decoder).map(|place| (place, decoder)));
        // Defaults that a model needs come first, since another input may share their names.
        for (name, input, axis) in &dims {
            if let Some(size) = needed_size(graph, input, *axis).filter(|_| self.plain_names.contains(name)) {
                self.or_default(name, size);
            }
        }
        for (name, input, axis) in &dims {
            let is_mask_length =
                mask.as_ref().is_some_and(|(place, _)| graph.inputs[*place].name == input.name) && *axis == 1;
            if self.plain_names.contains(name) && !is_mask_length {
                self.size_of(name, *axis)?;
            }
        }

        let mut shapes = Vec::new();
        for (place, input) in graph.inputs.iter().enumerate() {
            let mut shape = Vec::new();
            for (axis, dim) in input.shape.iter().flatten().enumerate() {
                shape.push(match &mask {
                    Some((mask, decoder)) if (*mask, 1) == (place, axis) => self.mask_length(decoder)?,
                    _ => self.length_of(dim, axis)?,
                });
            }
            shapes.push(input.shape.is_some().then_some(shape));
        }
        Ok(shapes)
    }

    fn dims_of(&self, place: usize) -> &'a [Dim] {
        self.graph.inputs[place].shape.as_deref().unwrap_or_default()
    }

    /// The place of a decoder's mask, if its length is open and the user has not chosen it by a name of its own.
    fn open_mask(&self, decoder: &Decoder) -> Option<usize> {
        let place = decoder.mask?;
        let length @ Dim::Symbolic(name) = &self.dims_of(place)[1] else { return None };
        (!self.known.contains_key(name) || *length == self.dims_of(decoder.tokens)[1]).then_some(place)
    }

    /// A merged decoder, or one whose mask has the length `past + 1`, was exported to take one token after a past.
    fn default_to_one_token(&mut self, decoder: &Decoder) -> Result<()> {
        let is_one_more = |dim: &Dim| matches!(dim, Dim::Symbolic(name) if name.replace(' ', "").ends_with("+1"));
        let takes_one =
            decoder.uses_past.is_some() || decoder.mask.is_some_and(|mask| is_one_more(&self.dims_of(mask)[1]));
        if let Dim::Symbolic(tokens) = &self.dims_of(decoder.tokens)[1]
            && takes_one
            && self.past_length(decoder)? > 0
        {
            self.or_default(tokens, 1);
        }
        Ok(())
    }

    fn past_length(&mut self, decoder: &Decoder) -> Result<usize> {
        let dims = self.dims_of(decoder.past);
        let axis = Decoder::past_axis(dims.len());
        self.length_of(&dims[axis], axis)
    }

    fn mask_length(&mut self, decoder: &Decoder) -> Result<usize> {
        Ok(self.past_length(decoder)?.saturating_add(self.length_of(&self.dims_of(decoder.tokens)[1], 1)?))
    }

    fn length_of(&mut self, dim: &Dim, axis: usize) -> Result<usize> {
        match dim {
            Dim::Fixed(size) => Ok(*size),
            Dim::Symbolic(name) => self.size_of(name, axis),
        }
    }

    fn size_of(&mut self, name: &str, axis: usize) -> Result<usize> {
        if let Some(&size) = self.known.get(name) {
            return Ok(size);
        }
        if let Some(twin) = twin_of(name).filter(|twin| self.plain_names.contains(twin)) {
            return self.size_of(twin, axis);
        }
        // A name such as `batch-size` is arithmetic only if it speaks of a dimension that there is.
        let is_dimension = |name: &String| self.known.contains_key(name) || self.plain_names.contains(name.as_str());
        let Some(expression) = Expression::parse(name).filter(|it| it.names().iter().any(is_dimension)) else {
            return Ok(self.or_default(name, if axis == 0 { FIRST_DEFAULT } else { OTHER_DEFAULT }));
        };
        let sizes = expression.names().iter().map(|name| self.size_of(name, axis)).collect::<Result<Vec<_>>>()?;
        expression.size(&sizes).with_context(|| {
            let sizes: Vec<_> =
                expression.names().iter().zip(&sizes).map(|(name, size)| format!("{name}={size}")).collect();
            format!("the dimension `{name}` has no size with {}; choose another --dim", sizes.join(" "))
        })
    }

    fn or_default(&mut self, name: &str, default: usize) -> usize {
        *self.known.entry(name.into()).or_insert_with(|| {
            self.defaulted.push(name.into());
            default
        })
    }
}
