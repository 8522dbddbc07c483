//! The options that choose a data set.

use std::path::PathBuf;

use clap::Args;
use ferrotile::Device;
use ferrotile::data::{DataError, Dataset, Download, Source, Split};

use super::Context;
use crate::console::{notice, progress_bar};
use crate::failure::{Failure, Result};

#[derive(Args)]
pub struct DataOptions {
    /// A folder of IDX or CSV files [default: the cache, or else a built-in sample of MNIST]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Fetch MNIST if it is missing, into --data or else the cache
    #[arg(long)]
    download: bool,
}

impl DataOptions {
    /// Opens the device and loads the data, at the same time, as each takes a while.
    pub fn load(&self, context: &Context) -> Result<(Device, Dataset)> {
        if self.download {
            return Ok((context.open_device()?, self.read()?));
        }
        std::thread::scope(|scope| {
            let data = scope.spawn(|| self.read());
            let device = context.open_device()?;
            Ok((device, data.join().expect("reading data does not panic")?))
        })
    }

    /// The test images alone, and where they are from.
    pub fn load_test(&self) -> Result<(Split, Source)> {
        if let Some(folder) = self.data.as_ref().filter(|_| !self.download) {
            return Ok((Dataset::open_test(folder)?, Source::Folder(folder.clone())));
        }
        let data = self.read()?;
        Ok((data.test().clone(), data.source().clone()))
    }

    fn read(&self) -> Result<Dataset> {
        match &self.data {
            Some(folder) if self.download => match Dataset::open(folder) {
                Err(error) if matches!(error, DataError::Incomplete { .. }) || !folder.exists() => {
                    fetch(&Download::mnist().folder(folder))
                }
                found => Ok(found?),
            },
            Some(folder) => Ok(Dataset::open(folder)?),
            None if self.download => fetch(&Download::mnist()),
            None => {
                let data = Dataset::cached_or_sample().map_err(|error| {
                    Failure::Failed(format!("{error}\n--download repairs the cache"))
                })?;
                if *data.source() == Source::Sample {
                    notice(
                        "note: using the built-in sample of MNIST, 5,000 + 1,000 images; for all \
                         60,000 + 10,000, add --download or --data DIR",
                    );
                }
                Ok(data)
            }
        }
    }
}

fn fetch(download: &Download) -> Result<Dataset> {
    let mut bar = None;
    Ok(download.run(&mut |progress| {
        if progress.received == 0 {
            notice(format_args!("downloading {}", progress.file));
            bar = Some(progress_bar(String::new(), "{bytes}/{total_bytes}, {bytes_per_sec}"));
        }
        if let Some(bar) = &bar {
            bar.set_length(progress.total.unwrap_or(progress.received));
            bar.set_position(progress.received);
        }
    })?)
}
