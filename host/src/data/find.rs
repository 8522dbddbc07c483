//! Finds a data set's files in a folder, however they were named and unpacked.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{DataError, FileProblem};

/// Levels of subfolders that are searched: enough for torchvision's `data/MNIST/raw`.
const MAX_DEPTH: usize = 3;
/// Entries looked at before giving up, should a whole disk be named.
const MAX_ENTRIES: usize = 100_000;

/// Which split a file belongs to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Train,
    Test,
}

/// The files of one split.
pub(super) enum Files {
    Idx { images: PathBuf, labels: PathBuf },
    Csv(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Images,
    Labels,
    Table,
}

/// What the files of one set share. The order puts the preferred set first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SetKey {
    depth: usize,
    is_csv: bool,
    folder: PathBuf,
    /// The words before "train" or "test", as in `emnist-digits-train-…`.
    prefix: Vec<String>,
}

/// A file that could play a role. The order puts the plainest name first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// The number of `extra` words.
    oddness: usize,
    /// Words that say nothing of the role, as in `mnist_train_small.csv`.
    extra: Vec<String>,
    gzip_name: bool,
    depth: usize,
    path: PathBuf,
}

type Set = BTreeMap<(Part, Content), Vec<Candidate>>;

/// The files of each of `parts`, all from the one complete set nearest to `folder`.
pub(super) fn find<const N: usize>(
    folder: &Path,
    parts: [Part; N],
) -> Result<[Files; N], DataError> {
    let sets = scan(folder)?;
    let absent = |key: &SetKey, set: &Set| -> Vec<_> {
        let contents: &[_] =
            if key.is_csv { &[Content::Table] } else { &[Content::Images, Content::Labels] };
        let roles = parts.iter().flat_map(|&part| contents.iter().map(move |&c| (part, c)));
        roles.filter(|role| !set.contains_key(role)).collect()
    };
    let mut complete = sets.iter().filter(|(key, set)| absent(key, set).is_empty());
    let Some((key, set)) = complete.next() else {
        let nearest = sets.iter().map(|(key, set)| absent(key, set)).min_by_key(Vec::len);
        let missing = nearest.map_or_else(
            || {
                "expected train-images-idx3-ubyte and its three companions (plain or gzip), or \
                mnist_train.csv and mnist_test.csv"
                    .to_owned()
            },
            |roles| {
                let names: Vec<_> = roles.into_iter().map(usual_name).collect();
                format!("found no {}", names.join(", no "))
            },
        );
        return Err(DataError::Incomplete { folder: folder.to_owned(), missing });
    };
    let ambiguous = |a: &Candidate, b: &Candidate| DataError::Ambiguous {
        first: a.path.clone(),
        second: b.path.clone(),
    };
    if let Some((other_key, other)) = complete.next()
        && (other_key.depth, other_key.is_csv) == (key.depth, key.is_csv)
        && let Some((ours, theirs)) = set.values().zip(other.values()).next()
    {
        return Err(ambiguous(&ours[0], &theirs[0]));
    }
    for candidates in set.values() {
        let best = &candidates[0];
        let rival = candidates.iter().find(|c| c.oddness == best.oddness && c.extra != best.extra);
        if let Some(rival) = rival {
            return Err(ambiguous(best, rival));
        }
    }
    Ok(parts.map(|part| {
        let path = |content| set[&(part, content)][0].path.clone();
        if key.is_csv {
            Files::Csv(path(Content::Table))
        } else {
            Files::Idx { images: path(Content::Images), labels: path(Content::Labels) }
        }
    }))
}

/// Every file under `root` whose name gives it a role, grouped into sets.
fn scan(root: &Path) -> Result<BTreeMap<SetKey, Set>, DataError> {
    if !root.is_dir() {
        let reason =
            if root.exists() { "this is a file; name its folder" } else { "no such folder" };
        return Err(FileProblem::Format(reason.to_owned()).at(root));
    }
    let mut sets = BTreeMap::<SetKey, Set>::new();
    let mut budget = MAX_ENTRIES;
    // Each folder to search, with the folder whose set its files join.
    let mut level = vec![(root.to_owned(), root.to_owned())];
    for depth in 0..=MAX_DEPTH {
        for (folder, home) in std::mem::take(&mut level) {
            let entries = match fs::read_dir(&folder) {
                Ok(entries) => entries,
                Err(error) if depth == 0 => return Err(FileProblem::Io(error).at(root)),
                Err(_) => continue,
            };
            for entry in entries.flatten().take(budget) {
                budget -= 1;
                let (path, name) = (entry.path(), entry.file_name());
                let name = name.to_string_lossy();
                if name.starts_with('.') || name == "__MACOSX" {
                    continue;
                }
                let parsed = Name::parse(&name);
                if path.is_dir() {
                    // `train/`, or a folder named like its file, only wraps part of a set.
                    let wraps = parsed.is_some() || part_named(&name.to_lowercase()).is_some();
                    level.push((path.clone(), if wraps { home.clone() } else { path }));
                } else if let Some(name) = parsed.filter(|_| path.is_file()) {
                    let key = SetKey {
                        depth: home.components().count(),
                        is_csv: name.role.1 == Content::Table,
                        folder: home.clone(),
                        prefix: name.prefix,
                    };
                    let Name { extra, gzip_name, .. } = name;
                    let candidates = sets.entry(key).or_default().entry(name.role).or_default();
                    let candidate =
                        Candidate { oddness: extra.len(), extra, gzip_name, depth, path };
                    candidates.insert(candidates.partition_point(|c| *c < candidate), candidate);
                }
            }
        }
    }
    Ok(sets)
}

/// A file name taken apart, ignoring case and punctuation.
struct Name {
    role: (Part, Content),
    prefix: Vec<String>,
    extra: Vec<String>,
    gzip_name: bool,
}

impl Name {
    fn parse(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let mut words: Vec<_> =
            name.split(|c: char| !c.is_alphanumeric()).filter(|w| !w.is_empty()).collect();
        let gzip_name = words.pop_if(|word| matches!(*word, "gz" | "gzip")).is_some();
        let (at, part) = words.iter().enumerate().find_map(|(i, w)| Some((i, part_named(w)?)))?;
        let is_idx = |word: &&str| matches!(*word, "idx" | "idx1" | "idx3" | "ubyte");
        let (content, extra) = match &words[at + 1..] {
            [extra @ .., "csv" | "tsv"] => (Content::Table, extra),
            ["images", rest @ ..] if rest.iter().all(is_idx) => (Content::Images, &[][..]),
            ["labels", rest @ ..] if rest.iter().all(is_idx) => (Content::Labels, &[][..]),
            _ => return None,
        };
        let owned = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect();
        let (prefix, extra) = (owned(&words[..at]), owned(extra));
        Some(Self { role: (part, content), prefix, extra, gzip_name })
    }
}

fn part_named(word: &str) -> Option<Part> {
    match word {
        "train" | "training" => Some(Part::Train),
        "test" | "testing" | "t10k" => Some(Part::Test),
        _ => None,
    }
}

/// MNIST's own file names: training images and labels, then test images and labels.
pub(super) const MNIST_FILES: [&str; 4] = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
];

fn usual_name(role: (Part, Content)) -> &'static str {
    match role {
        (Part::Train, Content::Table) => "mnist_train.csv",
        (Part::Test, Content::Table) => "mnist_test.csv",
        (part, content) => MNIST_FILES[2 * part as usize + content as usize],
    }
}
