//! The ways in which a command ends early, and their exit statuses.

use std::fmt::Display;
use std::path::Path;

use ferrotile::data::DataError;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The arguments make no sense, whatever the machine and the files.
    #[error("{0}")]
    Usage(String),
    /// The work could not be done.
    #[error("{0}")]
    Failed(String),
    /// Nobody reads the output any more, which is no fault.
    #[error("the output was closed")]
    OutputClosed,
}

impl Failure {
    pub fn file(path: &Path, problem: impl Display) -> Self {
        Self::Failed(format!("{}: {problem}", path.display()))
    }

    pub fn unwritable(path: &Path, problem: impl Display) -> Self {
        Self::Failed(format!("cannot write {}: {problem}", path.display()))
    }

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::OutputClosed => 0,
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
        }
    }
}

impl From<ferrotile::Error> for Failure {
    fn from(error: ferrotile::Error) -> Self {
        match error {
            ferrotile::Error::UnknownDevice(_) => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<DataError> for Failure {
    fn from(error: DataError) -> Self {
        Self::Failed(error.to_string())
    }
}
