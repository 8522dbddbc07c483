//! Tensors that span more elements than 32 bits count.

use ferrotile::ops::{ConvPath, Convolution};
use ferrotile::{DType, Device, Tensor};

use crate::stored::{Layout, Stored};

#[test]
#[ignore = "needs a GPU"]
fn images_past_32_bits() {
    const FAR: usize = (1 << 32) + 64;
    let stream = Device::cuda(0).unwrap().stream().unwrap();
    let layout = Layout::dense(DType::BF16, Layout::CHANNELS_LAST);
    let (shape, filters, strides) = ([2, 16, 9, 9], [16, 16, 3, 3], [FAR, 1, 9 * 16, 16]);
    // Small integers, so that every path gives the same bits.
    let values: Vec<_> = (0..2 * 16 * 81).map(|i: u16| f32::from(i % 7) - 3.0).collect();
    let [x, w] = [shape, filters].map(|shape| Stored::new(&stream, layout, shape, &values));
    let [mut far_x, mut far_y] =
        [(); 2].map(|()| Tensor::zeros(&stream, &[FAR + 16 * 81], DType::BF16).unwrap());
    far_x.view_mut().strided(0, &shape, &strides).unwrap().copy_from(&stream, x.view()).unwrap();
    let far_x = far_x.view().strided(0, &shape, &strides).unwrap();

    for path in [ConvPath::Implicit, ConvPath::Im2col] {
        let conv = Convolution::new().padding([1, 1]).path(path);
        let [mut y, mut found_y, mut dw, mut found_dw] =
            [shape, shape, filters, filters].map(|shape| Stored::new(&stream, layout, shape, &[]));
        conv.forward(&stream, x.view(), w.view(), y.view_mut()).unwrap();
        conv.weight_gradient(&stream, x.view(), x.view(), dw.view_mut(), None).unwrap();

        far_y.zero(&stream).unwrap();
        let mut far_y = far_y.view_mut().strided(0, &shape, &strides).unwrap();
        conv.forward(&stream, far_x, w.view(), far_y.reborrow()).unwrap();
        found_y.view_mut().copy_from(&stream, far_y.as_view()).unwrap();
        conv.weight_gradient(&stream, far_x, far_x, found_dw.view_mut(), None).unwrap();

        assert_eq!(found_y.values(&stream), y.values(&stream), "{path:?}");
        assert_eq!(found_dw.values(&stream), dw.values(&stream), "{path:?}");
    }
}
