//! From a data set of bytes to batches of normalised images, in a random order.

use ferrotile_device::{Global, Kernel, kernel, thread, warp};

use super::random::permute;

/// The images of one block, a warp each.
pub const IMAGES: u32 = 4;
/// The threads of one block.
pub const THREADS: u32 = IMAGES * warp::SIZE;

/// The loads that a lane keeps in flight.
const DEPTH: usize = 8;

/// The order in which a data set is visited.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Order {
    /// Selects the permutation.
    pub key: u64,
    /// The images of the data set.
    pub count: u32,
    /// 1 for a random order, 0 for the stored one.
    pub shuffled: u32,
}

impl Order {
    /// The image at `position`. It is computed, so an epoch has no list to shuffle and upload.
    #[inline(always)]
    pub fn image(&self, position: u32) -> u32 {
        if self.shuffled == 0 { position } else { permute(self.key, self.count, position) }
    }
}

/// The arguments of [`GATHER`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct GatherArgs {
    /// The data set's images, one after another.
    pub pixels: Global<u8>,
    /// The data set's labels.
    pub labels: Global<u8>,
    /// Receives `rows` images, one after another.
    pub batch: Global<f32>,
    /// Receives their labels.
    pub batch_labels: Global<u32>,
    /// The order of the images.
    pub order: Order,
    /// The position of the first one to take.
    pub start: u32,
    /// How many to take.
    pub rows: u32,
    /// The pixels of an image.
    pub area: u32,
    /// 1 when every image of both arrays is made of aligned runs of four pixels, else 0.
    pub has_runs_of_four: u32,
}

/// Gives the pixels of MNIST's training set a mean of 0 and a deviation of 1.
#[inline(always)]
pub fn normalize(pixel: u8) -> f32 {
    const MEAN: f32 = 0.1307;
    const DEVIATION: f32 = 0.3081;
    (f32::from(pixel) - 255.0 * MEAN) * (1.0 / (255.0 * DEVIATION))
}

fn gather(args: &GatherArgs) {
    let row = thread::block_idx_x() * IMAGES + thread::thread_idx_x() / warp::SIZE;
    let lane = thread::thread_idx_x() % warp::SIZE;
    if row >= args.rows {
        return;
    }
    let image = u64::from(args.order.image(args.start + row));
    let label = args.labels.add(image).load();
    let from = args.pixels.add(image * u64::from(args.area));
    let to = args.batch.add(u64::from(row) * u64::from(args.area));
    if args.has_runs_of_four != 0 {
        convert::<4>(from.cast(), to.cast(), args.area / 4, lane);
    } else {
        convert::<1>(from.cast(), to.cast(), args.area, lane);
    }
    if lane == 0 {
        args.batch_labels.add(row.into()).store(label.into());
    }
}

#[inline(always)]
fn convert<const V: usize>(from: Global<[u8; V]>, to: Global<[f32; V]>, runs: u32, lane: u32) {
    let mut first = lane;
    while first < runs {
        let run = |i: usize| first + i as u32 * warp::SIZE;
        let mut pixels = [[0; V]; DEPTH];
        for i in 0..DEPTH {
            if run(i) < runs {
                pixels[i] = from.add(run(i).into()).load();
            }
        }
        for i in 0..DEPTH {
            if run(i) < runs {
                to.add(run(i).into()).store(pixels[i].map(normalize));
            }
        }
        first = run(DEPTH);
    }
}

/// Picks, converts and normalises the images of one or many batches.
pub static GATHER: Kernel<GatherArgs> = kernel!("gather", gather, GatherArgs, threads: THREADS);
