//! What a duel is about.

use std::fmt;

use ferrotile::Precision;
use ferrotile::ops::{Activation, Scaling};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::shape::NT;
use crate::{Pass, Shape};

/// One of our operators, in one of its forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// A layer with a bias and an activation.
    Activated(Activation),
    /// A layer with a bias and a residual.
    Residual,
    /// A product of e4m3.
    Scaled {
        /// That of the weights. Beside their 128×128 blocks, the input has blocks of 1×128.
        scaling: Scaling,
        /// Whether the tensor cores keep their sums to the end.
        fast_accum: bool,
    },
    /// The making of e4m3 and its scales, from the input.
    Quantize(Scaling),
    /// A product whose rows are dealt unevenly among several weights.
    Grouped {
        /// How many weights there are.
        groups: usize,
        /// The product, or one of its gradients.
        pass: Pass,
    },
    /// A batch-invariant product.
    Invariant,
}

impl Operator {
    /// Every fused layer.
    pub(crate) fn layers() -> impl Iterator<Item = Self> {
        Activation::ALL.iter().copied().map(Self::Activated).chain([Self::Residual])
    }

    /// The activation that it ends in, if it has one.
    pub(crate) fn activation(self) -> Option<Activation> {
        if let Self::Activated(activation) = self { Some(activation) } else { None }
    }

    /// What all its forms are called.
    pub fn name(self) -> &'static str {
        match self {
            Self::Activated(_) | Self::Residual => "fused",
            Self::Scaled { .. } => "fp8",
            Self::Quantize(_) => "quantize",
            Self::Grouped { .. } => "grouped",
            Self::Invariant => "invariant",
        }
    }

    /// What this form is called, if there are several.
    pub fn form(self) -> Option<String> {
        match self {
            Self::Activated(activation) => Some(activation.to_string()),
            Self::Residual => Some("residual".into()),
            Self::Scaled { scaling, fast_accum: true } => Some(format!("{scaling} fast")),
            Self::Scaled { scaling, .. } | Self::Quantize(scaling) => Some(scaling.to_string()),
            Self::Grouped { pass, .. } => Some(pass.to_string()),
            Self::Invariant => None,
        }
    }

    /// What it is compared with.
    pub fn rival(self) -> &'static str {
        match self {
            Self::Activated(_) | Self::Residual => "the unfused form",
            Self::Scaled { .. } => "the plain product",
            Self::Quantize(_) => "a copy",
            Self::Grouped { .. } => "a loop of products",
            Self::Invariant => "default dispatch",
        }
    }
}

/// An operator on a Linear layer's operands: an m × k input, n × k weights and an m × n output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    /// The operator.
    pub operator: Operator,
    /// The arithmetic; for 8-bit floats, that of the rival and the type of the output.
    pub precision: Precision,
    /// m, n and k.
    pub sizes: [usize; 3],
}

impl Task {
    /// The sides of the product, which SwiGLU makes twice as wide as its output.
    pub fn product_sizes(self) -> [usize; 3] {
        let [m, n, k] = self.sizes;
        [m, if self.operator == Operator::Activated(Activation::SwiGlu) { 2 * n } else { n }, k]
    }

    /// Its sizes, in a Linear layer's layout.
    pub(crate) fn shape(self) -> Shape {
        Shape::new(self.sizes, NT)
    }

    /// Those of its product, if it has one.
    pub(super) fn flops(self) -> Option<f64> {
        let terms: f64 = self.product_sizes().map(|side| side as f64).iter().product();
        (!matches!(self.operator, Operator::Quantize(_))).then_some(2.0 * terms)
    }
}

/// Its sizes.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = self.sizes;
        match self.operator {
            Operator::Quantize(_) => write!(f, "{m}x{k}"),
            Operator::Grouped { groups, .. } => write!(f, "{m}x{n}x{k} in {groups}"),
            _ => write!(f, "{m}x{n}x{k}"),
        }
    }
}

impl Serialize for Task {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ([m, n, k], mut fields) = (self.sizes, serializer.serialize_map(None)?);
        fields.serialize_entry("op", self.operator.name())?;
        fields.serialize_entry("form", &self.operator.form())?;
        fields.serialize_entry("precision", self.precision.name())?;
        fields.serialize_entry("m", &m)?;
        fields.serialize_entry("n", &self.flops().and(Some(n)))?;
        fields.serialize_entry("k", &k)?;
        if let Operator::Grouped { groups, .. } = self.operator {
            fields.serialize_entry("groups", &groups)?;
        }
        fields.end()
    }
}
