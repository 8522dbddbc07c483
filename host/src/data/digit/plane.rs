//! A greyscale picture, with the few operations that framing needs.

use std::ops::Range;

pub(super) struct Plane {
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) values: Vec<f32>,
}

impl Plane {
    pub(super) fn from_fn(height: usize, width: usize, f: impl Fn(usize, usize) -> f32) -> Self {
        let values = (0..height * width).map(|index| f(index / width, index % width)).collect();
        Self { height, width, values }
    }

    /// The value at a row and column; 0 outside, so that an index may wrap below zero.
    pub(super) fn at(&self, row: usize, column: usize) -> f32 {
        let inside = row < self.height && column < self.width;
        if inside { self.values[row * self.width + column] } else { 0.0 }
    }

    pub(super) fn peak(&self) -> f32 {
        self.values.iter().copied().fold(0.0, f32::max)
    }

    pub(super) fn median(&self, rows: Range<usize>, columns: Range<usize>) -> f32 {
        let row = |y: usize| &self.values[y * self.width..][columns.clone()];
        let mut values: Vec<_> = rows.flat_map(row).copied().collect();
        let middle = values.len() / 2;
        *values.select_nth_unstable_by(middle, f32::total_cmp).1
    }

    /// Widens every stroke by `radius` on each side; the picture grows to match.
    pub(super) fn dilate(&self, radius: usize) -> Self {
        let pass = |plane: &Self| {
            Self::from_fn(plane.width + 2 * radius, plane.height, |x, y| {
                (0..=2 * radius).map(|back| plane.at(y, x.wrapping_sub(back))).fold(0.0, f32::max)
            })
        };
        // Each pass also transposes, so the second works along the other axis.
        pass(&pass(self))
    }

    /// Resamples so that each new pixel is the mean of the area that it covers.
    pub(super) fn resize(&self, height: usize, width: usize) -> Self {
        let pass = |plane: &Self, length: usize| {
            let scale = plane.width as f32 / length as f32;
            Self::from_fn(length, plane.height, |x, y| {
                let (start, end) = (x as f32 * scale, (x + 1) as f32 * scale);
                let overlap = |old: usize| end.min(old as f32 + 1.0) - start.max(old as f32);
                let covered = start as usize..end.ceil() as usize;
                covered.map(|old| plane.at(y, old) * overlap(old)).sum::<f32>() / scale
            })
        };
        pass(&pass(self, width), height)
    }

    /// The row and column of the centre of mass.
    pub(super) fn centre(&self) -> (f32, f32) {
        let (mut mass, mut row, mut column) = (0.0, 0.0, 0.0);
        for (index, value) in self.values.iter().enumerate() {
            mass += value;
            row += value * (index / self.width) as f32;
            column += value * (index % self.width) as f32;
        }
        (row / mass, column / mass)
    }
}
