//! The convolutions that are measured.

use std::fmt;
use std::str::FromStr;

use ferrotile::ops::Convolution;
use ferrotile::{Precision, Result};
use serde::{Deserialize, Serialize, Serializer};

const MAX_SIDE: usize = 1 << 16;

/// How images and filters lie in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    ChannelsLast,
    Planes,
}

impl Order {
    pub const ALL: [Self; 2] = [Self::ChannelsLast, Self::Planes];

    /// From memory order to the order of the axes: batch, channels, height and width.
    pub fn axes(self) -> [usize; 4] {
        match self {
            Self::ChannelsLast => [0, 3, 1, 2],
            Self::Planes => [0, 1, 2, 3],
        }
    }
}

/// One of the three passes of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pass {
    /// The output.
    #[serde(rename = "forward")]
    Forward,
    /// The gradient of the input.
    #[serde(rename = "dX")]
    InputGradient,
    /// The gradient of the weights.
    #[serde(rename = "dW")]
    WeightGradient,
}

impl Pass {
    /// In the order in which a convolution lists their plans.
    pub const ALL: [Self; 3] = [Self::Forward, Self::InputGradient, Self::WeightGradient];
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A layer, written `NxCxHxW:OxRxS`, then `/STRIDE` and `+PADDING` if
/// those are not 1 and 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvShape {
    /// The batch, channels, height and width of the input.
    pub(crate) input: [usize; 4],
    /// The output channels, and the height and width of a window.
    pub(crate) filters: [usize; 3],
    pub(crate) stride: usize,
    pub(crate) padding: usize,
}

impl ConvShape {
    pub(crate) fn operator(self, precision: Precision) -> Convolution<'static> {
        Convolution::new().stride([self.stride; 2]).padding([self.padding; 2]).precision(precision)
    }

    /// The shapes of the input, the weights and the output, in memory order.
    pub(crate) fn stored(self, order: Order) -> Result<[[usize; 4]; 3]> {
        let weights = [self.filters[0], self.input[1], self.filters[1], self.filters[2]];
        let output = self.operator(Precision::F32).output_shape(&self.input, &weights)?;
        Ok([self.input, weights, output].map(|[n, c, h, w]| match order {
            Order::ChannelsLast => [n, h, w, c],
            Order::Planes => [n, c, h, w],
        }))
    }

    /// The lengths of those three.
    pub(crate) fn elements(self) -> Result<[usize; 3]> {
        Ok(self.stored(Order::Planes)?.map(|shape| shape.iter().product()))
    }
}

impl fmt::Display for ConvShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input: [n, c, h, w], filters: [o, r, s], stride, padding } = *self;
        write!(f, "{n}x{c}x{h}x{w}:{o}x{r}x{s}")?;
        if stride != 1 {
            write!(f, "/{stride}")?;
        }
        if padding == 0 { Ok(()) } else { write!(f, "+{padding}") }
    }
}

impl FromStr for ConvShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fn sizes<const N: usize>(text: &str) -> Option<[usize; N]> {
            let size = |text: &str| text.parse().ok().filter(|size| (1..=MAX_SIDE).contains(size));
            text.split(['x', 'X', '×']).map(size).collect::<Option<Vec<_>>>()?.try_into().ok()
        }
        let parse = || {
            let (text, padding) = text.split_once('+').unwrap_or((text, "0"));
            let (text, stride) = text.split_once('/').unwrap_or((text, "1"));
            let (input, filters) = text.split_once(':')?;
            let ([stride], padding) = (sizes(stride)?, padding.parse().ok()?);
            Some(Self { input: sizes(input)?, filters: sizes(filters)?, stride, padding })
        };
        let shape = parse().ok_or_else(|| {
            format!(
                "expected NxCxHxW:OxRxS[/STRIDE][+PADDING], with sizes from 1 to {MAX_SIDE}, \
                 as in 64x128x56x56:128x3x3/2+1"
            )
        })?;
        shape.stored(Order::Planes).map(|_| shape).map_err(|error| error.to_string())
    }
}

impl Serialize for ConvShape {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_come_back_as_they_were_and_impossible_layers_are_refused() {
        for text in ["2x8x9x7:4x3x1", "64x128x56x56:128x3x3/2+1"] {
            assert_eq!(text.parse::<ConvShape>().unwrap().to_string(), text);
        }
        for text in ["2x8x9:4x3x1", "2x8x9x7:4x3x1/0", "2x8x9x7", "0x8x9x7:4x3x1"] {
            assert!(text.parse::<ConvShape>().unwrap_err().contains("expected NxCxHxW"));
        }
        assert!("1x8x2x2:4x3x3".parse::<ConvShape>().unwrap_err().contains("does not fit"));
    }
}
