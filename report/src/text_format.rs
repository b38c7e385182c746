//! The formats of findings and of comparisons.

use opmeter_core::{Error, Result, fail};
use std::path::Path;

/// A way to write findings or a comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TextFormat {
    /// For a terminal.
    Table,
    /// For a program.
    Json,
    /// For a pull request.
    Markdown,
}

impl std::str::FromStr for TextFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "table" => Ok(Self::Table),
            "json" => Ok(Self::Json),
            "markdown" => Ok(Self::Markdown),
            _ => fail!(Config, "the formats here are `table`, `json` and `markdown`, and not `{name}`"),
        }
    }
}

impl TextFormat {
    /// The format that a file's extension names.
    pub fn of_path(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("txt") => Ok(Self::Table),
            Some("json") => Ok(Self::Json),
            Some("md") => Ok(Self::Markdown),
            _ => fail!(Config, "cannot tell the format of {}; end it in .txt, .json or .md", path.display()),
        }
    }
}
