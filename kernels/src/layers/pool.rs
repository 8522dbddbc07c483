//! Max-pooling.
//!
//! The forward pass notes in one byte which element of a window it chose, so the backward pass
//! need not read the input. A ReLU before the pool and dropout after it cost no launch: where
//! either would stop the gradient, the note says that nothing was chosen.

use ferrotile_device::{Global, Kernel, kernel};

use super::activations::{Activations, Extent, Quad, Site, THREADS};
use super::random::Dropout;

/// The choice of a window that passes no gradient. A window has at most this many elements.
pub const NO_CHOICE: u8 = u8::MAX;

/// The arguments of both passes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PoolArgs {
    /// The input, or its gradient.
    pub large: Activations,
    /// The output, or its gradient.
    pub small: Activations,
    /// For each output, the number of the chosen element, counted row by row in its window.
    /// Channels are last, and padded to a multiple of 4.
    pub choices: Global<[u8; 4]>,
    /// Applied to the output.
    pub dropout: Dropout,
    /// The sizes of `small`.
    pub pooled: Extent,
    /// The sizes of `large`, in cells of one stride by one stride.
    pub cells: Extent,
    /// The height and width of `large`.
    pub input: [u32; 2],
    /// The height and width of a window.
    pub window: [u32; 2],
    /// The distance between windows, down and across.
    pub stride: [u32; 2],
    /// A maximum that is not above this passes no gradient: 0 after a ReLU, else NaN.
    pub floor: f32,
    /// Keeps the struct free of padding.
    pub unused: u32,
}

impl PoolArgs {
    #[inline(always)]
    fn choices_at(&self, site: Site) -> Global<[u8; 4]> {
        let Extent { channels, height, width, .. } = self.pooled;
        let pixel = (site.image * height + site.row) * width + site.col;
        let quads = u64::from(channels.div_ceil(4));
        self.choices.add(u64::from(pixel) * quads + u64::from(site.channel / 4))
    }
}

/// Whether `value` displaces the maximum so far: the first of equals wins, and NaN always does.
#[inline(always)]
pub fn displaces(value: f32, best: f32) -> bool {
    value > best || value.is_nan()
}

fn forward(args: &PoolArgs) {
    let Some(site) = args.pooled.site() else { return };
    let step = args.dropout.step.load();
    let [height, width] = args.window;
    let (top, left) = (site.row * args.stride[0], site.col * args.stride[1]);

    let (mut best, mut choices) = ([f32::NEG_INFINITY; 4], [0; 4]);
    let (mut row, mut col) = (0, 0);
    loop {
        // Four elements at a time. Past the window's end the last one repeats, harmlessly.
        let (mut sites, mut numbers, mut ended) = ([site; 4], [0; 4], false);
        for i in 0..4 {
            (sites[i], numbers[i]) = (site.at(top + row, left + col), row * width + col);
            if col + 1 < width {
                col += 1;
            } else if row + 1 < height {
                (row, col) = (row + 1, 0);
            } else {
                ended = true;
            }
        }
        let values = args.large.load(sites);
        for i in 0..4 {
            for c in 0..4 {
                if displaces(values[i][c], best[c]) {
                    (best[c], choices[c]) = (values[i][c], numbers[i] as u8);
                }
            }
        }
        if ended {
            break;
        }
    }

    let factors = args.dropout.factors(step, site);
    for c in 0..4 {
        if best[c] <= args.floor || factors[c] == 0.0 {
            choices[c] = NO_CHOICE;
        }
        best[c] *= factors[c];
    }
    args.small.store(site, best);
    args.choices_at(site).store(choices);
}

/// What one window sends back.
#[derive(Clone, Copy)]
struct Window {
    gradient: Quad,
    choices: [u8; 4],
}

impl Window {
    #[inline(always)]
    fn load(args: &PoolArgs, site: Site) -> Self {
        if site.row >= args.pooled.height || site.col >= args.pooled.width {
            return Self { gradient: [0.0; 4], choices: [NO_CHOICE; 4] };
        }
        let choices = args.choices_at(site).load();
        let [gradient] = args.small.load([site]);
        Self { gradient, choices }
    }

    /// Adds to `sum` the gradient of the window's element at `row` and `col`, if it has one.
    #[inline(always)]
    fn add_to(&self, args: &PoolArgs, row: u32, col: u32, sum: &mut Quad) {
        let inside = row < args.window[0] && col < args.window[1];
        for c in 0..4 {
            if inside && u32::from(self.choices[c]) == row * args.window[1] + col {
                sum[c] += self.gradient[c] * args.dropout.scale;
            }
        }
    }
}

/// A thread writes the cell where one window starts. It gathers from the earlier windows that
/// overlap the cell, so that no two threads add to one element.
fn backward(args: &PoolArgs) {
    let Some(cell) = args.cells.site() else { return };
    let own = Window::load(args, cell);
    let ([down, across], [height, width]) = (args.stride, args.window);
    let (top, left) = (cell.row * down, cell.col * across);
    for row in 0..down.min(args.input[0] - top) {
        for col in 0..across.min(args.input[1] - left) {
            let mut sum = [0.0; 4];
            if height <= down && width <= across {
                own.add_to(args, row, col, &mut sum);
            } else {
                gather_overlapping(args, cell, row, col, &mut sum);
            }
            args.large.store(cell.at(top + row, left + col), sum);
        }
    }
}

#[inline(always)]
fn gather_overlapping(args: &PoolArgs, cell: Site, row: u32, col: u32, sum: &mut Quad) {
    let mut up = 0;
    while up <= cell.row && row + up * args.stride[0] < args.window[0] {
        let mut back = 0;
        while back <= cell.col && col + back * args.stride[1] < args.window[1] {
            let window = Window::load(args, cell.at(cell.row - up, cell.col - back));
            window.add_to(args, row + up * args.stride[0], col + back * args.stride[1], sum);
            back += 1;
        }
        up += 1;
    }
}

/// Takes the maximum of each window: a thread for each site of `pooled`.
pub static FORWARD: Kernel<PoolArgs> = kernel!("max_pool", forward, PoolArgs, threads: THREADS);

/// Sends each gradient to the chosen element: a thread for each site of `cells`.
pub static BACKWARD: Kernel<PoolArgs> =
    kernel!("max_pool_gradient", backward, PoolArgs, threads: THREADS);
