//! Markdown, in which users' text stays text.

use crate::text::printable;

/// Text that Markdown shows as it is.
pub fn escaped(text: &str) -> String {
    let mut shown = String::new();
    for letter in printable(text).chars() {
        if "\\`*_[]<>&|~#$!@".contains(letter) {
            shown.push('\\');
        }
        shown.push(letter);
    }
    shown
}

/// One of our own sentences, whose backticks may hold users' text.
pub fn sentence(text: &str) -> String {
    escaped(&text.replace('`', ""))
}

/// Lays out lines of escaped cells. The first line is the header, and `is_left` says which columns hold text.
pub fn table(mut lines: Vec<Vec<String>>, is_left: impl Fn(usize) -> bool) -> String {
    let rule = (0..lines[0].len()).map(|place| if is_left(place) { ":--" } else { "--:" }.into()).collect();
    lines.insert(1, rule);
    lines.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
}

/// Text in a block of code, whose fence is longer than any backticks in it.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}{fence}\n")
}
