//! `ferrotile predict`.

use std::path::PathBuf;

use clap::Args;
use ferrotile::data::read_digit;
use ferrotile::train::{Checkpoint, Classifier};
use serde_json::json;

use super::Context;
use crate::console::notice;
use crate::failure::{Failure, Result};
use crate::table::percent;

/// Classify pictures of digits
#[derive(Args)]
#[command(after_help = "Example:\n  ferrotile predict cnn.safetensors seven.png photo.jpg")]
pub struct Predict {
    /// A checkpoint, or a PyTorch state_dict of the same network in safetensors
    file: PathBuf,
    /// PNG or JPEG pictures of one digit each: any size, light on dark or dark on light
    #[arg(value_name = "IMAGE", required = true)]
    images: Vec<PathBuf>,
}

impl Predict {
    pub fn run(self, context: &Context) -> Result {
        let device = context.open_device()?;
        let mut classifier = Classifier::load(&device, &Checkpoint::read(&self.file)?)?;
        let mut unread = 0;
        for path in &self.images {
            let probabilities = match read_digit(path, classifier.height(), classifier.width()) {
                Ok(pixels) => classifier.probabilities(&pixels)?,
                Err(error) => {
                    notice(format_args!("error: {error}"));
                    unread += 1;
                    continue;
                }
            };
            let likeliest = probabilities.iter().enumerate().min_by(|a, b| b.1.total_cmp(a.1));
            let (class, &probability) = likeliest.expect("a network has classes");
            let record = json!({
                "image": path.to_string_lossy(),
                "class": class,
                "probability": probability,
                "probabilities": probabilities,
                "device": device.to_string(),
            });
            let text = format!("{}: {class} ({})", path.display(), percent(probability.into()));
            context.console.result(&record, text)?;
        }
        match unread {
            0 => Ok(()),
            _ => Err(Failure::Failed(format!(
                "{unread} of {} pictures could not be read",
                self.images.len()
            ))),
        }
    }
}
