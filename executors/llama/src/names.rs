//! The name and the layer of a node. Both come from the names of weights, such as `blk.3.attn_q.weight`.

/// How the names of a block's weights begin, with the part of the block that they belong to.
const PARTS: [(&str, &str); 9] = [
    ("attn", "attention"),
    ("cross_attn", "attention"),
    ("post_attention", "attention"),
    ("ffn", "feed-forward"),
    ("post_ffw", "feed-forward"),
    ("exp_probs", "feed-forward"),
    ("ssm", "ssm"),
    ("time_mix", "time-mix"),
    ("channel_mix", "channel-mix"),
];

/// A weight's name, taken apart.
struct WeightName<'a> {
    /// Such as `blk.3` or `enc.blk.3`.
    block: Option<&'a str>,
    /// Such as `attn_q`.
    matrix: &'a str,
}

impl<'a> WeightName<'a> {
    fn of(name: &'a str) -> Self {
        let name = name.split(".weight").next().and_then(|name| name.split(".bias").next()).unwrap_or(name);
        let mut end = 0;
        for word in name.split('.') {
            end += word.len() + 1;
            if word.parse::<u32>().is_ok() && end < name.len() {
                return Self { block: Some(&name[..end - 1]), matrix: &name[end..] };
            }
        }
        Self { block: None, matrix: name }
    }
}

/// A path in a model's structure.
#[derive(Clone, Default)]
pub struct Layer {
    block: Option<String>,
    /// Such as `attention`, or outside the blocks, `embedding` or `output`.
    part: Option<String>,
    /// Such as `attn_q`, for a node that has a weight.
    matrix: Option<String>,
}

impl Layer {
    /// That of a node with this operator and weight. `before` is the layer of its sources. `None` for a weight that
    /// all blocks share, as they do the frequencies of a rotary embedding.
    pub fn of_weight(op: &str, weight: &str, before: &Self) -> Option<Self> {
        if op == "ROPE" {
            return None;
        }
        let WeightName { block, matrix } = WeightName::of(weight);
        let part = match block {
            Some(_) => PARTS.iter().find(|(start, _)| matrix.starts_with(start)).map(|&(_, part)| part),
            None if before.block.is_some() || before.part.as_deref() == Some("output") => Some("output"),
            None => Some("embedding"),
        };
        Some(Self { block: block.map(String::from), part: part.map(String::from), matrix: Some(matrix.into()) })
    }

    /// That of a node which reads only a cache with a name such as `cache_k_l3`.
    pub fn of_cache(name: &str) -> Option<Self> {
        let (kind, rest) = name.split_once("cache_")?.1.split_once("_l")?;
        let number: u32 = rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?;
        let part = if matches!(kind, "r" | "s") { "ssm" } else { "attention" };
        Some(Self { block: Some(format!("blk.{number}")), part: Some(part.into()), matrix: None })
    }

    pub fn without_matrix(self) -> Self {
        Self { matrix: None, ..self }
    }

    pub fn path(&self) -> Vec<String> {
        [&self.block, &self.part, &self.matrix].into_iter().flatten().cloned().collect()
    }

    /// A node's own name, or for one that ggml has only numbered, one like those of llama.cpp: `attn_output-3`. Such
    /// numbers differ between the graphs of one model. An encoder and its decoder have the same names, so there it
    /// begins as the weights' names do: `dec.Qcur-3`.
    pub fn name_for(&self, own: &str, op: &str) -> String {
        let weight = self.block.as_deref().or(self.matrix.as_deref()).unwrap_or_default();
        let stack = ["enc.", "dec."].into_iter().find(|stack| weight.starts_with(stack)).unwrap_or_default();
        let is_unnamed = own.is_empty() || own.starts_with(" (") || own.contains("node_") || own.contains("leaf_");
        if !is_unnamed {
            return format!("{stack}{own}");
        }
        let word = self.matrix.clone().unwrap_or(op.to_lowercase());
        match self.block.as_deref().and_then(|block| block.rsplit('.').next()) {
            Some(number) => format!("{stack}{word}-{number}"),
            None => word,
        }
    }
}
