//! What Hugging Face's exporters leave open although the model takes only certain sizes or values.

use crate::graph::{Declared, Dim, Graph};

const TOKENS: [&str; 2] = ["input_ids", "inputs_embeds"];
const PAST: &str = "past_key_values.";
const USUAL_IMAGE_SIDE: usize = 224;
/// Thirty seconds, in Whisper's frames.
const USUAL_FRAMES: usize = 3000;
/// One second, at 16 kHz.
const USUAL_SAMPLES: usize = 16_000;

/// The size that an axis of an image or of speech needs, where the usual default would make the model fail.
pub fn needed_size(graph: &Graph, input: &Declared, axis: usize) -> Option<usize> {
    let shape = input.shape.as_deref()?;
    let weights = graph.first_convolution(&input.name).filter(|weights| weights.len() == shape.len());
    let weight_size = |axis: usize| weights.and_then(|weights| usize::try_from(weights[axis]).ok());
    let has_open_channels = matches!(shape.get(1), Some(Dim::Symbolic(_)));
    match (&*input.name, shape.len(), axis) {
        ("pixel_values", 4, 1) => weight_size(1).or(Some(3)),
        ("pixel_values", 4, 2 | 3) if has_open_channels => {
            // A vision transformer has one position for each patch, and one or two for tokens of its own.
            let of_patches = graph.embedded_positions().zip(weight_size(axis)).map(|(all, patch)| all.isqrt() * patch);
            of_patches.or(Some(USUAL_IMAGE_SIDE))
        }
        ("input_features", 3, 1) => weight_size(1),
        // Whisper halves the frames before it adds their positions.
        ("input_features", 3, 2) if weights.is_some() && has_open_channels => {
            graph.embedded_positions().map(|positions| 2 * positions).or(Some(USUAL_FRAMES))
        }
        ("input_values", 2, 1) => Some(USUAL_SAMPLES),
        _ => None,
    }
}

/// The dimension that must be as long as this one. The keys of cross-attention are as many as the encoder's tokens.
pub fn twin_of(name: &str) -> Option<&str> {
    name.strip_suffix("_out")
}

/// Whether an input holds factors, such as the speed of speech, which must be positive.
pub fn is_factor(input: &str) -> bool {
    matches!(input, "speed" | "scales")
}

/// The places, among a model's inputs, of those that make it a decoder with a cache.
pub struct Decoder {
    pub tokens: usize,
    pub past: usize,
    /// Its length is that of the past and the tokens together, whatever its dimension is called.
    pub mask: Option<usize>,
    /// A merged decoder has this flag, which must be false when there is no past.
    pub uses_past: Option<usize>,
}

impl Decoder {
    pub fn of(graph: &Graph) -> Option<Self> {
        let find = |is_it: &dyn Fn(&str) -> bool, ranks: std::ops::RangeInclusive<usize>| {
            let has_rank = |input: &Declared| input.shape.as_ref().is_some_and(|shape| ranks.contains(&shape.len()));
            graph.inputs.iter().position(|input| is_it(&input.name) && has_rank(input))
        };
        Some(Self {
            tokens: find(&|name| TOKENS.contains(&name), 2..=3)?,
            past: find(&|name| name.starts_with(PAST) && !name.contains(".encoder."), 3..=4)?,
            mask: find(&|name| name == "attention_mask", 2..=2),
            uses_past: find(&|name| name == "use_cache_branch", 0..=1),
        })
    }

    /// Of the past's axes, the one that counts tokens.
    pub fn past_axis(rank: usize) -> usize {
        rank - 2
    }
}
