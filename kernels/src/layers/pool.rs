//! Max-pooling.
//!
//! The forward pass notes in one byte which element of a window it chose, so the backward pass
//! need not read the input. A ReLU before the pool and dropout after it cost no launch: where
//! either would stop the gradient, the note says that nothing was chosen.

use ferrotile_device::{Global, Kernel, kernel};

use super::activations::{Activations, Extent, Quad, Site, Sites, THREADS};
use super::random::Dropout;
use super::take_turn;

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
    /// Forwards, those of `small`. Backwards, those of `large` in cells of a stride by a stride.
    pub sites: Sites,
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
    (value > best) | value.is_nan()
}

fn forward(args: &PoolArgs) {
    let Some(site) = args.sites.own() else { return };
    // Four loads in flight either way: of four elements' quads, or of one element's channels.
    if args.large.has_quads != 0 { pool::<4>(args, site) } else { pool::<1>(args, site) }
}

#[inline(always)]
fn pool<const N: usize>(args: &PoolArgs, site: Site) {
    let [height, width] = args.window;
    let [_, _, down, across] = args.large.strides;
    let corner = args.large.at(site.at(site.row * args.stride[0], site.col * args.stride[1]));

    let (mut best, mut choices) = ([f32::NEG_INFINITY; 4], [0; 4]);
    let (mut row, mut col) = (0, 0);
    let step = loop {
        // Past the window's end the last one repeats, harmlessly.
        let (mut places, mut numbers, mut ended) = ([corner; N], [0; N], false);
        for i in 0..N {
            places[i] = corner + u64::from(row) * down + u64::from(col) * across;
            numbers[i] = row * width + col;
            if col + 1 < width {
                col += 1;
            } else if row + 1 < height {
                (row, col) = (row + 1, 0);
            } else {
                ended = true;
            }
        }
        take_turn();
        let step = args.dropout.step.load();
        let values = args.large.load(site, places);
        for i in 0..N {
            for c in 0..4 {
                if displaces(values[i][c], best[c]) {
                    (best[c], choices[c]) = (values[i][c], numbers[i] as u8);
                }
            }
        }
        if ended {
            break step;
        }
    };

    let factors = args.dropout.factors(step, site.offset(&args.dropout.strides));
    for c in 0..4 {
        if best[c] <= args.floor || factors[c] == 0.0 {
            choices[c] = NO_CHOICE;
        }
        best[c] *= factors[c];
    }
    args.small.store(site, args.small.at(site), best);
    args.choices_at(site).store(choices);
}

/// What one window sends back.
struct Window {
    gradient: Quad,
    choices: [u8; 4],
}

impl Window {
    /// A cell at the far edge may have no window that starts in it.
    #[inline(always)]
    fn load(args: &PoolArgs, site: Site) -> Self {
        let exists = site.row < args.pooled.height && site.col < args.pooled.width;
        let (choices, gradient) = (args.choices_at(site), args.small.at(site));
        take_turn();
        if !exists {
            return Self { gradient: [0.0; 4], choices: [NO_CHOICE; 4] };
        }
        let (choices, [gradient]) = (choices.load(), args.small.load(site, [gradient]));
        Self { gradient, choices }
    }

    /// Adds to `sum` the gradient of the window's element at `row` and `col`, if it has one.
    #[inline(always)]
    fn add_to(&self, args: &PoolArgs, row: u32, col: u32, sum: &mut Quad) {
        let inside = row < args.window[0] && col < args.window[1];
        let number = if inside { row * args.window[1] + col } else { u32::MAX };
        for c in 0..4 {
            if u32::from(self.choices[c]) == number {
                sum[c] += self.gradient[c] * args.dropout.scale;
            }
        }
    }
}

/// Writes each element of `cell`, as `gradient` gives it from its row and column in the cell.
#[inline(always)]
fn fill_cell(args: &PoolArgs, cell: Site, gradient: impl Fn(u32, u32, &mut Quad)) {
    let (top, left) = (cell.row * args.stride[0], cell.col * args.stride[1]);
    let rows = args.stride[0].min(args.input[0] - top);
    let cols = args.stride[1].min(args.input[1] - left);
    let (corner, [_, _, down, across]) = (args.large.at(cell.at(top, left)), args.large.strides);
    let (mut row, mut col) = (0, 0);
    while row < rows {
        let mut sum = [0.0; 4];
        gradient(row, col, &mut sum);
        args.large.store(cell, corner + u64::from(row) * down + u64::from(col) * across, sum);
        (row, col) = if col + 1 < cols { (row, col + 1) } else { (row + 1, 0) };
    }
}

/// A thread writes the cell where one window starts.
fn backward(args: &PoolArgs) {
    let Some(cell) = args.sites.own() else { return };
    let window = Window::load(args, cell);
    fill_cell(args, cell, |row, col, sum| window.add_to(args, row, col, sum));
}

/// It also gathers from the earlier windows that reach the cell, so that no two threads add to
/// one element.
fn backward_overlapping(args: &PoolArgs) {
    let Some(cell) = args.sites.own() else { return };
    fill_cell(args, cell, |row, col, sum| {
        let (mut up, mut back) = (0, 0);
        while up <= cell.row && row + up * args.stride[0] < args.window[0] {
            let window = Window::load(args, cell.at(cell.row - up, cell.col - back));
            window.add_to(args, row + up * args.stride[0], col + back * args.stride[1], sum);
            let has_more = back < cell.col && col + (back + 1) * args.stride[1] < args.window[1];
            (up, back) = if has_more { (up, back + 1) } else { (up + 1, 0) };
        }
    });
}

/// Takes the maximum of each window.
pub static FORWARD: Kernel<PoolArgs> =
    kernel!("max_pool", forward, PoolArgs, threads: THREADS, min_blocks: 5, defers_wait: true);

/// Sends each gradient to the chosen element, where windows do not overlap.
pub static BACKWARD: Kernel<PoolArgs> = kernel!(
    "max_pool_gradient", backward, PoolArgs, threads: THREADS, defers_wait: true
);

/// The same for any windows.
pub static BACKWARD_OVERLAPPING: Kernel<PoolArgs> =
    kernel!("max_pool_overlap_gradient", backward_overlapping, PoolArgs, threads: THREADS);
