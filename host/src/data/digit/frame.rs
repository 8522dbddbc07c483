//! MNIST's framing: light ink on black, fitted to 20 of 28 pixels, and centred by mass.

use super::plane::Plane;

const BOX_SHARE: f32 = 20.0 / 28.0;
/// A stroke's width over the digit's longer side, at the thin end of what MNIST has.
const STROKE_SHARE: f32 = 0.11;
/// Ink fainter than this share of the strongest is the paper's grain.
const NOISE_SHARE: f32 = 0.25;
/// A blot smaller than this share of the largest is a speck.
const SPECK_SHARE: f32 = 0.05;
/// The least contrast, of 255, that counts as ink.
const MIN_CONTRAST: f32 = 8.0;

/// The digit in `picture` as `height` × `width` bytes, or `None` if there is no ink.
pub(super) fn frame(picture: &Plane, height: usize, width: usize) -> Option<Vec<u8>> {
    let bytes = |plane: &Plane| plane.values.iter().map(|value| value.round() as u8).collect();
    let ink = ink(picture)?;
    if (picture.height, picture.width) == (height, width) && paper(picture)(0, 0) < MIN_CONTRAST {
        return Some(bytes(picture));
    }
    let digit = thicken(crop(&ink)?);
    let scale = (height as f32 / digit.height as f32).min(width as f32 / digit.width as f32);
    let fit = |side: usize| ((side as f32 * scale * BOX_SHARE).round() as usize).max(1);
    let digit = digit.resize(fit(digit.height), fit(digit.width));

    let (row, column) = digit.centre();
    let offset = |frame: usize, side: usize, centre: f32| {
        ((frame as f32 / 2.0 - centre).round() as usize).min(frame - side)
    };
    let (top, left) = (offset(height, digit.height, row), offset(width, digit.width, column));
    let gain = 255.0 / digit.peak();
    Some(bytes(&Plane::from_fn(height, width, |y, x| {
        gain * digit.at(y.wrapping_sub(top), x.wrapping_sub(left))
    })))
}

/// The background's shade at each pixel: a plane through the four edges, as light is uneven.
fn paper(picture: &Plane) -> impl Fn(usize, usize) -> f32 {
    let Plane { height, width, .. } = *picture;
    let (top, bottom) =
        (picture.median(0..1, 0..width), picture.median(height - 1..height, 0..width));
    let (left, right) =
        (picture.median(0..height, 0..1), picture.median(0..height, width - 1..width));
    // On a plane both pairs of edges have the same mean. If not, the digit lies along an edge, or
    // a border does.
    let level = picture.median(0..height, 0..width);
    let is_plane = [top + bottom, left + right].iter().all(|sum| (sum / 2.0 - level).abs() < 24.0);
    let (down, across) = if is_plane { (bottom - top, right - left) } else { (0.0, 0.0) };
    let edges = [top, bottom, left, right];
    let uniform = edges.iter().all(|edge| (edge - top).abs() < MIN_CONTRAST);
    let middle = if is_plane || uniform { edges.iter().sum::<f32>() / 4.0 } else { level };
    move |y, x| {
        middle + down * (y as f32 / height as f32 - 0.5) + across * (x as f32 / width as f32 - 0.5)
    }
}

/// How much each pixel stands out from the paper, from 0 to 1.
fn ink(picture: &Plane) -> Option<Plane> {
    let paper = paper(picture);
    let mut ink =
        Plane::from_fn(picture.height, picture.width, |y, x| picture.at(y, x) - paper(y, x));
    // Cubes let the strong deviations, not the many faint ones, decide whether ink is dark.
    let sign = ink.values.iter().map(|value| value.powi(3)).sum::<f32>().signum();
    ink.values.iter_mut().for_each(|value| *value *= sign);
    let peak = ink.peak();
    if peak < MIN_CONTRAST {
        return None;
    }
    for value in &mut ink.values {
        *value = if *value < NOISE_SHARE * peak { 0.0 } else { *value / peak };
    }
    Some(ink)
}

/// The smallest rectangle round the digit, without specks.
fn crop(ink: &Plane) -> Option<Plane> {
    let blots = blots(ink);
    let largest = blots.iter().map(Vec::len).max()? as f32;
    let strokes = blots.iter().filter(|blot| blot.len() as f32 >= SPECK_SHARE * largest);
    let pixels: Vec<_> = strokes.flatten().copied().collect();
    let (rows, columns) = (pixels.iter().map(|p| p.0), pixels.iter().map(|p| p.1));
    let (top, left) = (rows.clone().min()?, columns.clone().min()?);
    let mut digit = Plane::from_fn(rows.max()? - top + 1, columns.max()? - left + 1, |_, _| 0.0);
    for (y, x) in pixels {
        digit.values[(y - top) * digit.width + x - left] = ink.at(y, x);
    }
    Some(digit)
}

/// The rows and columns of each connected patch of ink.
fn blots(ink: &Plane) -> Vec<Vec<(usize, usize)>> {
    let mut unseen: Vec<_> = ink.values.iter().map(|&value| value > 0.0).collect();
    let mut blots = Vec::new();
    for start in 0..unseen.len() {
        if !std::mem::take(&mut unseen[start]) {
            continue;
        }
        let mut blot = vec![(start / ink.width, start % ink.width)];
        let mut next = 0;
        while let Some(&(row, column)) = blot.get(next) {
            next += 1;
            for y in row.saturating_sub(1)..ink.height.min(row + 2) {
                for x in column.saturating_sub(1)..ink.width.min(column + 2) {
                    if std::mem::take(&mut unseen[y * ink.width + x]) {
                        blot.push((y, x));
                    }
                }
            }
        }
        blots.push(blot);
    }
    blots
}

/// Widens a pen's thin line, which would fade away when scaled down.
fn thicken(digit: Plane) -> Plane {
    let inked = |y: usize, x: usize| digit.at(y, x) > 0.0;
    let (mut area, mut outline) = (0.0, 0.0);
    for (y, x) in (0..digit.height).flat_map(|y| (0..digit.width).map(move |x| (y, x))) {
        if inked(y, x) {
            let sides = [(y + 1, x), (y, x + 1), (y.wrapping_sub(1), x), (y, x.wrapping_sub(1))];
            area += 1.0;
            outline += sides.iter().filter(|&&(y, x)| !inked(y, x)).count() as f32;
        }
    }
    // A long stroke has an outline of twice its length.
    let stroke = 2.0 * area / outline;
    let wanted = STROKE_SHARE * digit.height.max(digit.width) as f32;
    match ((wanted - stroke) / 2.0) as usize {
        0 => digit,
        radius => digit.dilate(radius),
    }
}
