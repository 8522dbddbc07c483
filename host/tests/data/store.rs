//! Replacing files.

use std::fs;

use ferrotile::data::{check_writable, write_atomically};
use tempfile::TempDir;

#[test]
fn a_reader_sees_the_old_content_or_the_new() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("file");
    let write = |byte| write_atomically(&path, &[&[byte; 40_000], &[byte; 60_000]]).unwrap();
    write(0);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (1..20).for_each(write));
        while !writer.is_finished() {
            let seen = fs::read(&path).unwrap();
            assert_eq!(seen, [seen[0]; 100_000]);
        }
    });
    assert_eq!(fs::read(&path).unwrap()[0], 19);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn checking_a_path_leaves_nothing_behind() {
    let folder = TempDir::new().unwrap();
    check_writable(&folder.path().join("new")).unwrap();
    assert!(check_writable(folder.path()).is_err());
    assert!(check_writable(&folder.path().join("missing/new")).is_err());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[cfg(unix)]
#[test]
fn links_and_permissions_survive() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = TempDir::new().unwrap();
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    write_atomically(&link, &[b"new"]).unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(&file).unwrap(), b"new");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);

    fs::set_permissions(&file, fs::Permissions::from_mode(0o440)).unwrap();
    assert!(write_atomically(&file, &[b"newer"]).is_err());
}
