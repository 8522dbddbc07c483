//! The ways to come by a [`Dataset`].

use std::path::{Path, PathBuf};

use super::find::{Files, Part, find};
use super::input::Input;
use super::{DataError, Dataset, Source, Split, cache_dir, idx};

impl Dataset {
    /// Loads the data set in `folder` or up to three levels below it: four IDX files, or two CSV
    /// files (feature `csv`), plain or gzipped, under MNIST's names or close to them.
    ///
    /// # Errors
    /// If there is no set or more than one, or a file is damaged or past a limit.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, DataError> {
        load(folder.as_ref(), Source::Folder)
    }

    /// Loads only the test split from `folder`; the training files need not be there.
    ///
    /// # Errors
    /// As for [`Dataset::open`].
    pub fn open_test(folder: impl AsRef<Path>) -> Result<Split, DataError> {
        let [files] = find(folder.as_ref(), [Part::Test])?;
        read(&files)
    }

    /// Loads MNIST from the user's cache, or gives `None` if it is not there.
    ///
    /// # Errors
    /// If a cached file is damaged.
    pub fn cached() -> Result<Option<Self>, DataError> {
        let Some(folder) = mnist_cache().filter(|folder| folder.is_dir()) else { return Ok(None) };
        match load(&folder, Source::Cache) {
            Err(DataError::Incomplete { .. }) => Ok(None),
            loaded => loaded.map(Some),
        }
    }

    /// The first 5,000 training and 1,000 test images of MNIST, by Yann LeCun, Corinna Cortes and
    /// Christopher Burges (CC BY-SA 3.0).
    #[cfg(feature = "sample")]
    pub fn sample() -> Self {
        let split = |images: &'static [u8], labels: &'static [u8]| {
            idx::read_split(Path::new("images"), Path::new("labels"), &|name| {
                let bytes = if name == "images" { images } else { labels };
                Input::new(Box::new(bytes), bytes.len() as u64)
            })
            .expect("the sample's files are valid")
        };
        let train = split(
            include_bytes!("../../data/train-images-idx3-ubyte.gz"),
            include_bytes!("../../data/train-labels-idx1-ubyte.gz"),
        );
        let test = split(
            include_bytes!("../../data/t10k-images-idx3-ubyte.gz"),
            include_bytes!("../../data/t10k-labels-idx1-ubyte.gz"),
        );
        let mut sample = Self::new(train, test).expect("the sample's splits agree");
        sample.source = Source::Sample;
        sample
    }

    /// All of MNIST if the cache has it, and otherwise the sample; [`Dataset::source`] says which.
    ///
    /// # Errors
    /// If a cached file is damaged.
    #[cfg(feature = "sample")]
    pub fn cached_or_sample() -> Result<Self, DataError> {
        Ok(Self::cached()?.unwrap_or_else(Self::sample))
    }
}

pub(super) fn mnist_cache() -> Option<PathBuf> {
    cache_dir().map(|root| root.join("mnist"))
}

pub(super) fn load(folder: &Path, source: fn(PathBuf) -> Source) -> Result<Dataset, DataError> {
    let [train, test] = find(folder, [Part::Train, Part::Test])?;
    let (train, test) = rayon::join(|| read(&train), || read(&test));
    let mut data = Dataset::new(train?, test?)
        .map_err(|error| DataError::Inconsistent(format!("{}: {error}", folder.display())))?;
    data.source = source(folder.to_owned());
    Ok(data)
}

fn read(files: &Files) -> Result<Split, DataError> {
    match files {
        Files::Idx { images, labels } => idx::read_split(images, labels, &Input::open),
        #[cfg(feature = "csv")]
        Files::Csv(path) => Input::open(path).and_then(super::csv::read).map_err(|p| p.at(path)),
        #[cfg(not(feature = "csv"))]
        Files::Csv(path) => {
            let reason = "reading CSV needs ferrotile's feature `csv`".to_owned();
            Err(super::FileProblem::Format(reason).at(path))
        }
    }
}
