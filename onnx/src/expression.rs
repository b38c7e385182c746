//! Dimensions whose name is arithmetic on others, such as `past + seq` or `(s0//2) - 1`.

use exmex::{BinOp, Express, FlatEx, MakeOperators, Operator};

/// A longer name is taken as a plain one, since parsing is recursive.
const LONGEST: usize = 200;

/// What Python and SymPy write.
#[derive(Clone, Debug)]
struct Operators;

impl MakeOperators<f64> for Operators {
    fn make<'a>() -> Vec<Operator<'a, f64>> {
        let binary = |apply, prio| BinOp { apply, prio, is_commutative: false };
        vec![
            Operator::make_bin("+", binary(|a, b| a + b, 1)),
            Operator::make_bin_unary("-", binary(|a, b| a - b, 1), |a| -a),
            Operator::make_bin("*", binary(|a, b| a * b, 2)),
            Operator::make_bin("/", binary(|a, b| a / b, 2)),
            Operator::make_bin("//", binary(|a, b| (a / b).floor(), 2)),
            Operator::make_bin("%", binary(f64::rem_euclid, 2)),
            Operator::make_bin("**", binary(f64::powf, 3)),
            Operator::make_bin("Max", binary(f64::max, 0)),
            Operator::make_bin("Min", binary(f64::min, 0)),
            Operator::make_bin("Mod", binary(f64::rem_euclid, 0)),
            Operator::make_unary("floor", f64::floor),
            Operator::make_unary("ceiling", f64::ceil),
        ]
    }
}

pub struct Expression(FlatEx<f64, Operators>);

impl Expression {
    /// `None` for a name that is no arithmetic.
    pub fn parse(name: &str) -> Option<Self> {
        // The parser would take whatever stands in braces for a name.
        if name.len() > LONGEST || name.contains(['{', '}']) || !name.contains(['+', '-', '*', '/', '%', '(']) {
            return None;
        }
        // Braces keep a name that begins like a function, such as `Max_length`, from being read as one.
        let mut text = String::new();
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
        for piece in name.split_inclusive(|c| !is_in_word(c)) {
            let word = piece.trim_end_matches(|c| !is_in_word(c));
            let is_name = word.starts_with(|c: char| !c.is_ascii_digit()) && !piece.ends_with('(');
            text += &if is_name { format!("{{{word}}}{}", &piece[word.len()..]) } else { piece.into() };
        }
        FlatEx::parse(&text).ok().map(Self)
    }

    pub fn names(&self) -> &[String] {
        self.0.var_names()
    }

    /// `sizes` are those of `names`. It is rounded down, and `None` if it is negative or not finite.
    pub fn size(&self, sizes: &[usize]) -> Option<usize> {
        let size = self.0.eval(&Vec::from_iter(sizes.iter().map(|&size| size as f64))).ok()?;
        (size.is_finite() && size >= 0.0).then_some(size as usize)
    }
}

#[test]
fn exporters_arithmetic_gives_what_python_gives() {
    let cases = [
        ("past + seq", vec![7, 1], 8),
        ("past_sequence_length + 1", vec![32], 33),
        ("encoder_sequence_length / 2", vec![3001], 1500),
        ("2*s0", vec![5], 10),
        ("(s0//2) - 1", vec![9], 3),
        ("((s0 - 1)//4)*3 + 1", vec![12], 7),
        ("s0 - 4 - 2", vec![9], 3),
        ("floor(height/2) + 1", vec![5], 3),
        ("ceiling(n/8)", vec![9], 2),
        ("Max(1, s0 - 8)", vec![3], 1),
        ("Max_length + floors", vec![3, 4], 7),
        ("s0**2", vec![6], 36),
    ];
    for (name, sizes, expected) in cases {
        assert_eq!(Expression::parse(name).and_then(|it| it.size(&sizes)), Some(expected), "{name}");
    }
    for name in ["batch", "batch size", "N (batch", "a +", "()", "{-}"] {
        assert!(Expression::parse(name).is_none(), "{name}");
    }
}
