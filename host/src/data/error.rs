//! What can be wrong with a data set or one of its files.

use std::io;
use std::path::{Path, PathBuf};

/// Why a data set or an image could not be loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DataError {
    /// A file or folder cannot be used.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        problem: FileProblem,
    },
    /// A folder does not hold a whole data set.
    #[error("{} holds no complete data set: {missing}", folder.display())]
    #[non_exhaustive]
    Incomplete {
        /// The folder that was searched.
        folder: PathBuf,
        /// The files that were looked for in vain.
        missing: String,
    },
    /// A folder holds several data sets, and nothing says which one is meant.
    #[error(
        "both {} and {} could be meant; name a folder that holds only one data set",
        first.display(), second.display()
    )]
    #[non_exhaustive]
    Ambiguous {
        /// A file of one set.
        first: PathBuf,
        /// Its counterpart in another.
        second: PathBuf,
    },
    /// Images and labels do not fit together, or are past a limit.
    #[error("{0}")]
    Inconsistent(String),
    /// No mirror delivered a file.
    #[error("could not download {file}:\n  {}", failures.join("\n  "))]
    #[non_exhaustive]
    Download {
        /// The file's name.
        file: String,
        /// What went wrong, one entry a mirror.
        failures: Vec<String>,
    },
    /// The system names no cache folder.
    #[error("this user has no cache folder; set FERROTILE_CACHE_DIR")]
    NoCacheDir,
}

/// What is wrong with one file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileProblem {
    /// The system could not read or write it.
    #[error("{0}")]
    Io(io::Error),
    /// It has no content.
    #[error("the file is empty")]
    Empty,
    /// It is a web page, as a failed download leaves behind.
    #[error("this is an HTML page, probably a server's error message; download the file again")]
    WebPage,
    /// It is the pointer that Git LFS keeps in place of the content.
    #[error("this is a Git LFS pointer, not the content; run `git lfs pull`")]
    LfsPointer,
    /// It ends early.
    #[error("the file is cut off: {0}")]
    CutOff(String),
    /// It is past one of the stated limits.
    #[error("too large: {0}")]
    TooLarge(String),
    /// One line of a text file is wrong.
    #[error("line {line}: {reason}")]
    #[non_exhaustive]
    Line {
        /// The line, counted from 1.
        line: u64,
        /// What is wrong there.
        reason: String,
    },
    /// It is in another format, or damaged.
    #[error("{0}")]
    Format(String),
}

impl FileProblem {
    /// Recognises, from a file's first bytes, what a failed download or checkout leaves in place
    /// of the real content.
    // Public only for the `ferrotile` command, and free to change with it.
    #[doc(hidden)]
    pub fn recognize(head: &[u8]) -> Option<Self> {
        let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
        let starts = |prefix: &str| {
            text.get(..prefix.len()).is_some_and(|s| s.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        if head.is_empty() {
            Some(Self::Empty)
        } else if ["<!doctype", "<html", "<head", "<body", "<?xml", "<!--"].into_iter().any(starts)
        {
            Some(Self::WebPage)
        } else if starts("version https://git-lfs") {
            Some(Self::LfsPointer)
        } else {
            None
        }
    }

    pub(super) fn at(self, path: &Path) -> DataError {
        DataError::File { path: path.to_owned(), problem: self }
    }
}

impl From<io::Error> for FileProblem {
    fn from(error: io::Error) -> Self {
        // Our own readers pass their findings through `io::Read` inside an `io::Error`.
        error.downcast().unwrap_or_else(Self::Io)
    }
}
