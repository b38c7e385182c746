//! The text or pattern of `--filter` and `--exclude`.

use glob::Pattern;
use opmeter_core::report::Row;

#[derive(Clone, Debug)]
pub struct Filter {
    /// As it was typed.
    pub text: String,
    lower_case: String,
    /// The text as a shell's pattern, from the start and from after any `/`. Empty if it is none.
    patterns: Vec<Pattern>,
}

impl Filter {
    pub fn new(text: &str) -> Self {
        let lower_case = text.to_lowercase();
        let mut patterns = Vec::new();
        if text.contains(['*', '?', '[']) {
            // A `*` matches across `/` already, so `**` means no more.
            let mut single = lower_case.clone();
            while single.contains("**") {
                single = single.replace("**", "*");
            }
            patterns.extend(Pattern::new(&single));
            if !single.starts_with('*') {
                patterns.extend(Pattern::new(&format!("*/{single}")));
            }
        }
        Self { text: text.into(), lower_case, patterns }
    }

    /// Whether the row's name or operator holds the text, in any letter case; or one of those, or a layer around it,
    /// fits it as a pattern. Where rows are shown as their layers, a layer may hold the text too.
    pub fn matches(&self, row: &Row, is_by_layer: bool) -> bool {
        let fits = |text: &str, may_hold_it: bool| {
            let text = text.to_lowercase();
            may_hold_it && text.contains(&self.lower_case) || self.patterns.iter().any(|pattern| pattern.matches(&text))
        };
        let mut layers = (1..=row.layer.len()).map(|depth| row.layer[..depth].join("/"));
        fits(&row.name, true) || fits(&row.op, true) || layers.any(|layer| fits(&layer, is_by_layer))
    }
}
