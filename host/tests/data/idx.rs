//! The content of IDX files.

use ferrotile::data::{Dataset, Split};

use crate::{
    NAMES, assert_loads, assert_refused, folder_with, gzip, gzip_bomb, idx_file, idx_files, put,
    split,
};

/// Replaces one file of a good set, and expects an error with its name and `words`.
#[track_caller]
fn assert_file_refused(index: usize, bytes: &[u8], words: &[&str]) {
    let folder = folder_with(str::to_owned);
    put(folder.path(), NAMES[index], bytes);
    assert_refused(folder.path(), &[words, &[NAMES[index]]].concat());
}

#[test]
fn content_decides_whether_a_file_is_gzip() {
    let folder = folder_with(str::to_owned);
    let [images, labels, test_images, _] = idx_files();
    put(folder.path(), NAMES[0], &gzip(&images));
    put(folder.path(), NAMES[1], &gzip(&gzip(&labels)));
    put(folder.path(), NAMES[2], &[gzip(&test_images[..9]), gzip(&test_images[9..])].concat());
    assert_loads(folder.path());
}

#[test]
fn leftovers_of_failed_downloads_are_recognised() {
    for index in 0..4 {
        let whole = &idx_files()[index];
        let zipped = gzip(whole);
        assert_file_refused(index, b"", &["empty"]);
        assert_file_refused(index, b"\n<!DOCTYPE HTML>\n<title>403</title>", &["HTML"]);
        assert_file_refused(index, &gzip(b"<html><body>Not found"), &["HTML"]);
        assert_file_refused(index, b"version https://git-lfs.github.com/spec/v1\n", &["Git LFS"]);
        assert_file_refused(index, b"PK\x03\x04", &["zip archive"]);
        for cut in [&whole[..2], &whole[..6], &whole[..whole.len() - 1]] {
            assert_file_refused(index, cut, &["cut off"]);
            assert_file_refused(index, &gzip(cut), &["cut off"]);
        }
        for kept in [5, zipped.len() / 2, zipped.len() - 1] {
            assert_file_refused(index, &zipped[..kept], &["cut off"]);
        }
    }
}

#[test]
fn a_gzip_with_a_wrong_checksum_is_damaged() {
    let mut zipped = gzip(&idx_files()[0]);
    let checksum = zipped.len() - 8;
    zipped[checksum] ^= 1;
    assert_file_refused(0, &zipped, &["damaged"]);
}

#[test]
fn other_arrays_are_named() {
    assert_file_refused(0, &idx_files()[1], &["holds labels", "not images"]);
    assert_file_refused(0, &[0, 0, 0x0d, 3], &["unsigned bytes"]);
    assert_file_refused(0, &[3, 8, 0, 0], &["little-endian"]);
    assert_file_refused(0, b"GIF89a", &["not an IDX file"]);
    assert_file_refused(0, &idx_file(&[12, 0, 28], &[]), &["no data"]);
}

#[test]
fn huge_claims_are_refused_from_the_header() {
    assert_file_refused(0, &idx_file(&[4_000_000_000, 28, 28], &[]), &["4000000000", "limit"]);
    assert_file_refused(0, &idx_file(&[12, u32::MAX, u32::MAX], &[]), &["limit"]);
    assert_file_refused(0, &idx_file(&[1 << 24, 1024, 1024], &[]), &["limit"]);
    assert_file_refused(0, &idx_file(&[10_000_000, 28, 28], &[]), &["cut off"]);
}

#[test]
fn a_gzip_that_expands_without_end_is_refused() {
    assert_file_refused(0, &gzip_bomb(&idx_file(&[12, 28, 28], &[]), 0), &["goes on"]);
    assert_file_refused(0, &gzip_bomb(&idx_file(&[1_000_000, 28, 28], &[]), 0), &["too large"]);
    assert_file_refused(0, &gzip_bomb(&[], 0), &["not an IDX file"]);
}

#[test]
fn counts_that_differ_are_both_given() {
    assert_file_refused(1, &idx_files()[3], &["12 images", "5 labels"]);
}

#[test]
fn a_label_out_of_range_is_found_by_its_row() {
    let mut labels = idx_files()[1].clone();
    labels[8 + 6] = 128;
    assert_file_refused(1, &labels, &["row 7", "label 128"]);

    let folder = folder_with(str::to_owned);
    put(folder.path(), NAMES[3], &idx_file(&[5], &[0, 1, 10, 3, 4]));
    assert_refused(folder.path(), &["row 3 of the test set", "label 10", "0 to 9"]);
}

#[test]
fn classes_and_image_sizes_come_from_the_files() {
    let folder = folder_with(str::to_owned);
    put(folder.path(), NAMES[0], &idx_file(&[47, 3, 5], &[9; 47 * 15]));
    put(folder.path(), NAMES[1], &idx_file(&[47], &(0..47).collect::<Vec<_>>()));
    assert_refused(folder.path(), &["3x5", "28x28"]);
    put(folder.path(), NAMES[2], &idx_file(&[5, 3, 5], &[9; 5 * 15]));
    let data = Dataset::open(folder.path()).unwrap();
    assert_eq!((data.classes(), data.height(), data.width()), (47, 3, 5));
}

#[test]
fn splits_made_in_memory_are_checked() {
    assert!(Split::new(2, 2, vec![0; 7], vec![0, 1]).is_err());
    assert!(Split::new(2, 2, Vec::new(), Vec::new()).is_err());
    assert!(Dataset::new(split(1), split(1)).unwrap_err().to_string().contains("nothing to learn"));
    assert_eq!(split(3).image(2), Some(&split(3).pixels()[2 * 784..]));
    assert_eq!(split(3).image(3), None);
}
