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

    /// Whether the row's name, operator or a layer around it holds the text, or fits it as a pattern, in any letter case.
    pub fn matches(&self, row: &Row) -> bool {
        let fits = |text: &str| {
            let text = text.to_lowercase();
            text.contains(&self.lower_case) || self.patterns.iter().any(|pattern| pattern.matches(&text))
        };
        fits(&row.name) || fits(&row.op) || (1..=row.layer.len()).any(|depth| fits(&row.layer[..depth].join("/")))
    }
}
