//! The operators whose work follows from the sizes of their tensors alone, under the names that ONNX, tract and TVM
//! give them.

/// How an operator's work follows from its tensors. A number is the operations for each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// It moves nothing.
    View,
    /// It copies or rearranges.
    Move,
    /// It changes the type of the elements.
    Convert(u64),
    /// Sums, products and comparisons.
    Plain(u64),
    /// Plain operations that leave fewer elements than they take.
    Reduce(u64),
    /// A rotary embedding: three plain operations, with a few rows of its tables.
    Rotate,
    /// Among its operations is a function such as `exp`, which counts as one.
    Transcendental(u64),
    /// It takes a part of its first input.
    Take,
    /// It replaces a part of its first input.
    Replace,
}

/// Names are in lower case, with no underscores.
const RULES: &[(Rule, &str)] = &[
    (Rule::View, "reshape flatten squeeze unsqueeze identity dropout shape size intoshape addaxis rmaxis expanddims"),
    (
        Rule::Move,
        "transpose permutedims moveaxis concat concatenate stack split pad tile dyntile repeat expand broadcastto \
         multibroadcastto constantofshape full zeros ones range arange trilu tril triu flip depthtospace spacetodepth \
         reorderinput reorderoutput layouttransform optmatmulpack optsimplematmulpack im2col nearestupsample onehot",
    ),
    (Rule::Convert(0), "cast castlike astype"),
    (Rule::Convert(1), "offsetu8asi8 offseti8asu8"),
    (
        Rule::Convert(2),
        "quantizelinear dequantizelinear dequantizelinearf32 quantizelinearu8 quantizelineari8 quantize dequantize",
    ),
    // The least and the greatest element, and then as above.
    (Rule::Convert(4), "dynamicquantizelinear dynamicquantizelinearu8"),
    (
        Rule::Take,
        "gather gatherelements gathernd slice dynslice stridedslice dynamicstridedslice downsample take compress",
    ),
    (Rule::Replace, "scatter scatterelements scatternd tensorscatter"),
    (
        Rule::Plain(1),
        "add sub subf subtract mul multiply neg negative abs sign square relu max min maximum minimum floor ceil round \
         equal eq notequal ne less lt lessorequal lessequal lte greater gt greaterorequal greaterequal gte and or xor \
         not logicaland logicalor logicalnot where iff isnan isinf scale cumsum",
    ),
    (
        Rule::Reduce(1),
        "sum mean prod argmax argmin reducesum reducemean reducemax reducemin reduceprod reduceargmax reduceargmin \
         globalaveragepool globalmaxpool adaptiveavgpool1d adaptiveavgpool2d adaptiveavgpool3d",
    ),
    (Rule::Plain(2), "clip leakyrelu prelu biasadd batchnormalization batchnorm"),
    (Rule::Reduce(2), "reducel1 reducel2 reducesumsquare reducemeanofsquares"),
    (Rule::Reduce(3), "variance"),
    (Rule::Rotate, "rotaryembedding"),
    (Rule::Plain(3), "lpnormalization"),
    (Rule::Plain(4), "hardsigmoid rmsnorm scaledrmsnorm rmsnormalization simplifiedlayernormalization"),
    (Rule::Plain(5), "hardswish skipsimplifiedlayernormalization"),
    // A mean, a difference, its square, their mean, a division, a scale and a bias.
    (Rule::Plain(7), "layernormalization layernorm instancenormalization instancenorm groupnormalization groupnorm"),
    (Rule::Plain(8), "skiplayernormalization"),
    (
        Rule::Transcendental(1),
        "div divide floordivide mod rem reciprocal recip sqrt rsqrt exp log ln pow power erf sin cos tan asin acos atan \
         sinh cosh tanh sigmoid softplus",
    ),
    (Rule::Transcendental(2), "silu swish elu"),
    (Rule::Transcendental(3), "quickgelu mish selu celu reducelogsumexp"),
    // Softmax takes a maximum, a difference, `exp`, a sum and a division.
    (Rule::Transcendental(5), "softmax logsoftmax gelu geluexact geluapproximate gelutanh fastgelu"),
    (Rule::Transcendental(6), "biasgelu biassoftmax"),
    // Whole numbers are taken to floats and back.
    (Rule::Plain(6), "qlinearadd qlinearmul"),
];

impl Rule {
    /// The rule of the operator with this name, in any letter case and with any punctuation.
    pub fn of(name: &str) -> Option<Self> {
        let plain: String = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
        let has_it = |names: &str| names.split_ascii_whitespace().any(|known| known == plain);
        RULES.iter().find(|(_, names)| has_it(names)).map(|&(rule, _)| rule)
    }

    /// Its operations for each element.
    pub fn operations(self) -> u64 {
        match self {
            Self::Convert(operations)
            | Self::Plain(operations)
            | Self::Reduce(operations)
            | Self::Transcendental(operations) => operations,
            Self::Rotate => 3,
            Self::View | Self::Move | Self::Take | Self::Replace => 0,
        }
    }

    /// The rule of several operators that are fused into one loop over the elements. `None` if there are none, or
    /// if one of them takes or replaces a part.
    pub fn of_chain(rules: &[Self]) -> Option<Self> {
        let any = |is_it: fn(&Self) -> bool| rules.iter().any(is_it);
        let operations = rules.iter().map(|rule| rule.operations()).sum();
        if rules.is_empty() || any(|rule| matches!(rule, Self::Take | Self::Replace)) {
            None
        } else if any(|rule| matches!(rule, Self::Transcendental(_))) {
            Some(Self::Transcendental(operations))
        } else if any(|rule| matches!(rule, Self::Plain(_) | Self::Reduce(_) | Self::Rotate)) {
            Some(Self::Plain(operations))
        } else {
            Some(Self::Convert(operations))
        }
    }
}
