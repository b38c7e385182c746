//! The config file.

use super::settings::{Settings, split_metrics};
use crate::error::{Error, ErrorKind, Result, suggestion};
use crate::fail;
use crate::text::{SizeLimit, read_text};
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use std::path::Path;
use toml::{Spanned, Value};

const LIMIT: SizeLimit = SizeLimit { bytes: 1 << 20, in_words: "1 MiB for a config" };
const KEYS: [&str; 11] = [
    "metrics",
    "plugins",
    "output",
    "warmup",
    "runs",
    "sample",
    "strict",
    "builtin",
    "keep_calls",
    "collectors",
    "derived",
];

pub fn read(path: &Path) -> Result<Settings> {
    let origin = format!("config {}", path.display());
    let text =
        read_text(path, LIMIT).map_err(|why| Error::new(ErrorKind::Config, format!("cannot read {origin}: {why}")))?;
    let mut settings = parse(&text, &origin)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    for path in settings.plugins.iter_mut().flatten().chain(&mut settings.output) {
        *path = folder.join(&*path);
    }
    // A collector's option is plain text, so only what is written as a relative path is taken for one.
    for value in settings.collectors.values_mut().flat_map(IndexMap::values_mut) {
        if value.starts_with("./") || value.starts_with("../") {
            *value = folder.join(&*value).to_string_lossy().into_owned();
        }
    }
    Ok(settings)
}

pub fn parse(text: &str, origin: &str) -> Result<Settings> {
    if text.len() as u64 > LIMIT.bytes {
        fail!(Config, "{origin} is larger than the limit of {}", LIMIT.in_words);
    }
    let text = text.trim_start_matches('\u{feff}');
    let at = |offset: usize, why: &str| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Error::new(ErrorKind::Config, format!("{origin}, line {line}: {}", why.trim()))
    };
    let table: IndexMap<Spanned<String>, Value> =
        toml::from_str(text).map_err(|why| at(why.span().map_or(0, |span| span.start), why.message()))?;
    let mut settings = Settings::default();
    for (key, value) in table {
        set(&mut settings, key.get_ref(), value).map_err(|why| at(key.span().start, &why))?;
    }
    Ok(settings)
}

fn set(settings: &mut Settings, key: &str, value: Value) -> Result<(), String> {
    const NUMBER: &str = "a whole number, 0 or more";
    match key {
        "metrics" => settings.metrics = Some(list(key, value)?.iter().flat_map(|names| split_metrics(names)).collect()),
        "plugins" => settings.plugins = Some(list(key, value)?.iter().map(|path| path.trim().into()).collect()),
        "output" => settings.output = typed(key, value, "a path")?,
        "warmup" => settings.warmup = typed(key, value, NUMBER)?,
        "runs" => settings.runs = typed(key, value, NUMBER)?,
        "sample" => settings.sample = typed(key, value, "a whole number, 1 or more")?,
        "keep_calls" => settings.keep_calls = typed(key, value, NUMBER)?,
        "strict" => settings.strict = typed(key, value, "true or false")?,
        "builtin" => settings.builtin = typed(key, value, "true or false")?,
        "derived" => settings.derived = typed(key, value, "a table of expressions in quotes")?,
        "collectors" => {
            let tables: IndexMap<String, IndexMap<String, Value>> = typed(key, value, "one table for each collector")?;
            let plain =
                |(key, value): (String, Value)| (key, value.as_str().map_or_else(|| value.to_string(), String::from));
            settings.collectors =
                tables.into_iter().map(|(name, options)| (name, options.into_iter().map(plain).collect())).collect();
        }
        _ => return Err(format!("unknown key `{key}`{}", suggestion(key, KEYS))),
    }
    Ok(())
}

fn typed<T: DeserializeOwned>(key: &str, value: Value, expected: &str) -> Result<T, String> {
    value.try_into().map_err(|_| format!("`{key}` must be {expected}"))
}

fn list(key: &str, value: Value) -> Result<Vec<String>, String> {
    match value {
        Value::String(one) => Ok(vec![one]),
        many => typed(key, many, "a list of text in quotes"),
    }
}
