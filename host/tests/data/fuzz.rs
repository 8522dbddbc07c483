//! Seeded damage to good files: a reader may refuse, but must never panic.

use ferrotile::data::Dataset;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use crate::{NAMES, folder_with, gzip, idx_file, idx_files, put};

/// Bytes overwritten, mostly near the start, and perhaps the end cut off.
#[derive(Debug)]
pub struct Damage {
    edits: Vec<(Index, bool, u8)>,
    cut: Option<Index>,
}

impl Damage {
    pub fn any() -> impl Strategy<Value = Self> {
        let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"\0\xff\n\r\",; -.e#"[..])];
        let edits = prop::collection::vec((any::<Index>(), any::<bool>(), byte), 0..4);
        (edits, prop::option::weighted(0.3, any::<Index>()))
            .prop_map(|(edits, cut)| Self { edits, cut })
    }

    pub fn to(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for &(place, near_start, byte) in &self.edits {
            let at = place.index(if near_start { bytes.len().min(32) } else { bytes.len() });
            bytes[at] = byte;
        }
        bytes.truncate(self.cut.map_or(bytes.len(), |place| place.index(bytes.len())));
        bytes
    }
}

/// 200 cases, or as many as `PROPTEST_CASES` says.
pub fn config() -> Config {
    let cases =
        if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { 200 };
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_valid_idx_reads_back(
        (height, width, pixels) in (1..9_u32, 1..9_u32).prop_flat_map(|(height, width)| {
            (Just(height), Just(width), prop::collection::vec(any::<u8>(), (2 * height * width) as usize))
        }),
        zipped: bool,
    ) {
        let folder = folder_with(str::to_owned);
        let images = idx_file(&[2, height, width], &pixels);
        put(folder.path(), NAMES[2], &if zipped { gzip(&images) } else { images });
        put(folder.path(), NAMES[3], &idx_file(&[2], &[4, 2]));
        let split = Dataset::open_test(folder.path()).unwrap();
        prop_assert_eq!((split.width(), split.pixels()), (width as usize, &pixels[..]));
    }

    #[test]
    fn damaged_idx_is_refused_or_whole(index in 0..4_usize, zipped: bool, damage in Damage::any()) {
        let folder = folder_with(str::to_owned);
        let good = idx_files()[index].clone();
        put(folder.path(), NAMES[index], &damage.to(if zipped { gzip(&good) } else { good }));
        match Dataset::open(folder.path()) {
            Ok(data) => prop_assert_eq!((data.train().len(), data.test().len()), (12, 5)),
            Err(error) => prop_assert!(error.to_string().contains(folder.path().to_str().unwrap())),
        }
    }

    #[cfg(feature = "csv")]
    #[test]
    fn damaged_csv_is_refused_or_loses_no_row(damage in Damage::any()) {
        let folder = tempfile::TempDir::new().unwrap();
        put(folder.path(), "mnist_test.csv", &damage.to(crate::csv::plain(3).into_bytes()));
        match Dataset::open_test(folder.path()) {
            Ok(split) => prop_assert!(split.len() == 3 || damage.cut.is_some()),
            Err(error) => prop_assert!(error.to_string().contains("mnist_test.csv")),
        }
    }
}
