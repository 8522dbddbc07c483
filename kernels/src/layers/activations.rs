//! Batches of images of any strides, and how threads share one out.

use ferrotile_device::{Global, thread, warp};

/// The threads of a block that works on [`Site`]s.
pub const THREADS: u32 = 256;

/// Four neighbouring channels of one pixel.
pub type Quad = [f32; 4];

/// The sizes of a batch. A matrix is a batch of images of one pixel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Extent {
    /// The images.
    pub images: u32,
    /// The values of a pixel.
    pub channels: u32,
    /// The rows of an image.
    pub height: u32,
    /// The columns of an image.
    pub width: u32,
}

/// The four channels that one thread handles.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// Which image.
    pub image: u32,
    /// The first of the channels, a multiple of 4.
    pub channel: u32,
    /// The pixel's row.
    pub row: u32,
    /// The pixel's column.
    pub col: u32,
    /// How many channels there are from `channel` on; fewer than 4 in a pixel's last quad.
    pub channels_left: u32,
}

impl Extent {
    /// The blocks that cover every site.
    pub fn blocks(&self) -> u64 {
        let pixels = u64::from(self.images) * u64::from(self.height) * u64::from(self.width);
        let warps = pixels.div_ceil(8) * u64::from(self.channels.div_ceil(16));
        warps.div_ceil((THREADS / warp::SIZE).into())
    }

    /// This thread's site, if it has one.
    ///
    /// A warp takes 16 channels of 8 pixels. It so uses whole 32-byte sectors whether channels or
    /// columns are contiguous, and a kernel can change the layout without shared memory.
    #[inline(always)]
    pub fn site(&self) -> Option<Site> {
        let (thread, warps_a_pixel) = (thread::thread_idx_x(), self.channels.div_ceil(16).max(1));
        let warp = thread::block_idx_x() * (THREADS / warp::SIZE) + thread / warp::SIZE;
        let pixel = warp / warps_a_pixel * 8 + thread / 4 % 8;
        let channel = warp % warps_a_pixel * 16 + thread % 4 * 4;
        let (height, width) = (self.height.max(1), self.width.max(1));
        let (line, col) = (pixel / width, pixel % width);
        let (image, row) = (line / height, line % height);
        let channels_left = self.channels.wrapping_sub(channel);
        let site = Site { image, channel, row, col, channels_left };
        (image < self.images && channel < self.channels).then_some(site)
    }
}

impl Site {
    /// The same channels of another pixel of the image.
    #[inline(always)]
    #[must_use]
    pub fn at(self, row: u32, col: u32) -> Self {
        Self { row, col, ..self }
    }

    /// Its offset under the strides of image, channel, row and column.
    #[inline(always)]
    pub fn offset(&self, strides: &[u64; 4]) -> u64 {
        u64::from(self.image) * strides[0]
            + u64::from(self.channel) * strides[1]
            + u64::from(self.row) * strides[2]
            + u64::from(self.col) * strides[3]
    }
}

/// A batch of f32 images in global memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Activations {
    /// The first element.
    pub base: Global<f32>,
    /// The strides of image, channel, row and column, in elements.
    pub strides: [u64; 4],
    /// 1 when every quad is whole, contiguous and aligned to 16 bytes, else 0.
    pub has_quads: u64,
}

impl Activations {
    /// Stands for an optional argument that was left out.
    pub const NONE: Self = Self { base: Global::NULL, strides: [0; 4], has_quads: 0 };

    /// Reads the quads at `sites`, all in flight together. Missing channels read as zero.
    #[inline(always)]
    pub fn load<const N: usize>(&self, sites: [Site; N]) -> [Quad; N] {
        let mut quads = [[0.0; 4]; N];
        if self.has_quads != 0 {
            for i in 0..N {
                quads[i] = self.base.add(sites[i].offset(&self.strides)).cast().load();
            }
            return quads;
        }
        for i in 0..N {
            let first = self.base.add(sites[i].offset(&self.strides));
            for c in 0..4 {
                if (c as u32) < sites[i].channels_left {
                    quads[i][c] = first.add(c as u64 * self.strides[1]).load();
                }
            }
        }
        quads
    }

    /// Writes the channels of `quad` that exist.
    #[inline(always)]
    pub fn store(&self, site: Site, quad: Quad) {
        let first = self.base.add(site.offset(&self.strides));
        if self.has_quads != 0 {
            return first.cast().store(quad);
        }
        for c in 0..4 {
            if (c as u32) < site.channels_left {
                first.add(c as u64 * self.strides[1]).store(quad[c]);
            }
        }
    }
}
