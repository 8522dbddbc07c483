//! The product of matrices in host memory, in one call.

use super::Gemm;
use crate::{Device, DeviceKind, Element, Result, Stream, Tensor, View, ViewMut};

impl Gemm<'_> {
    /// Multiplies host slices: copies them to the stream's device, runs, and copies `c` back.
    ///
    /// Each matrix is a slice with its row and column strides, which is how `Vec`, `ndarray` and
    /// `nalgebra` all lay theirs out. `a` is `m` by `k`, `b` is `k` by `n` and `c` is `m` by `n`.
    ///
    /// ```
    /// # use ferrotile::{Device, ops::Gemm};
    /// let stream = Device::auto().stream()?;
    /// let (row_major, column_major) = ([1.0f32, 2.0, 3.0, 4.0], [5.0f32, 7.0, 6.0, 8.0]);
    /// let mut c = [0.0f32; 4];
    /// let (a, b) = ((&row_major[..], [2, 1]), (&column_major[..], [1, 2]));
    /// Gemm::new().run_on_slices(&stream, [2, 2, 2], a, b, (&mut c, [2, 1]))?;
    /// assert_eq!(c, [19.0, 22.0, 43.0, 50.0]);
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
    pub fn run_on_slices<T: Element, U: Element>(
        &self,
        stream: &Stream,
        [m, n, k]: [usize; 3],
        (a, a_strides): (&[T], [usize; 2]),
        (b, b_strides): (&[T], [usize; 2]),
        (c, c_strides): (&mut [U], [usize; 2]),
    ) -> Result<()> {
        let a_view = View::from_slice(a, &[a.len()])?.strided(0, &[m, k], &a_strides)?;
        let b_view = View::from_slice(b, &[b.len()])?.strided(0, &[k, n], &b_strides)?;
        let len = c.len();
        let c = ViewMut::from_slice(c, &[len])?.strided(0, &[m, n], &c_strides)?;
        if stream.device().kind() == DeviceKind::Cpu {
            return self.run(stream, a_view, b_view, c);
        }

        let host = Device::cpu().stream()?;
        let (a, b) = (
            Tensor::from_slice(stream, &[a.len()], a)?,
            Tensor::from_slice(stream, &[b.len()], b)?,
        );
        let mut result = match self.beta {
            0.0 => Tensor::zeros(stream, &[m, n], U::DTYPE)?,
            _ => Tensor::from_slice(stream, &[m, n], &c.as_view().to_vec::<U>(&host)?)?,
        };
        let a = a.view().strided(0, &[m, k], &a_strides)?;
        let b = b.view().strided(0, &[k, n], &b_strides)?;
        self.run(stream, a, b, result.view_mut())?;
        c.write(&host, &result.to_vec::<U>(stream)?)
    }
}
