//! Downloads, from a server on the loopback interface.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use ferrotile::data::Download;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{NAMES, assert_loads, assert_mentions, gzip, idx_files, put};

/// Starts a server whose folders behave as their names say, and returns its URL.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || answer(&client));
        }
    });
    url
}

fn answer(mut client: &TcpStream) -> io::Result<()> {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path: Vec<_> = request[0].split([' ', '/']).collect();
    let (folder, name) = (path[2], path[3]);
    let index = NAMES.iter().position(|known| name.starts_with(known)).unwrap();
    let body = match folder {
        "page" => b"<html>Please log in</html>".to_vec(),
        "other" => gzip(b"another file"),
        _ => gzip(&idx_files()[index]),
    };
    let status = match (folder, index) {
        ("forbidden", _) | ("lacks-last", 3) => "403 Forbidden",
        ("silent", _) => return io::copy(&mut client, &mut io::sink()).map(drop),
        _ => "200 OK",
    };
    let length = if folder == "huge" { 1 << 40 } else { body.len() as u64 };
    write!(client, "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")?;
    let is_partial = matches!(folder, "stops" | "stalls");
    client.write_all(&body[..if is_partial { body.len() / 2 } else { body.len() }])?;
    if folder == "stalls" {
        io::copy(&mut client, &mut io::sink())?;
    }
    Ok(())
}

fn download(mirrors: &[&str], folder: &Path) -> Download {
    let server = serve();
    let urls: Vec<_> = mirrors.iter().map(|mirror| format!("{server}/{mirror}/")).collect();
    let checksums: [String; 4] = idx_files()
        .map(|file| Sha256::digest(file).iter().map(|byte| format!("{byte:02X}")).collect());
    Download::mnist()
        .mirrors(&urls.iter().map(String::as_str).collect::<Vec<_>>())
        .checksums(checksums.each_ref().map(String::as_str))
        .folder(folder)
        .without_proxy()
}

fn file_count(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn the_next_mirror_steps_in_and_progress_reaches_the_end() {
    let folder = TempDir::new().unwrap();
    let mut finished = Vec::new();
    let data = download(&["forbidden", "stops", "good"], folder.path()).run(&mut |progress| {
        if Some(progress.received) == progress.total {
            finished.push(progress.file.to_owned());
        }
    });
    assert_eq!(data.unwrap().train().len(), 12);
    assert_eq!(finished, NAMES.map(|name| format!("{name}.gz")));
    assert_loads(folder.path());
    download(&["forbidden"], folder.path()).run(&mut |_| panic!("fetched again")).unwrap();
}

#[test]
fn every_failure_is_named_and_nothing_is_stored() {
    let folder = TempDir::new().unwrap();
    let failures = [
        ("forbidden", "403"),
        ("silent", "timed out"),
        ("stalls", "timed out"),
        ("stops", "stopped after"),
        ("page", "HTML"),
        ("other", "checksum"),
        ("huge", "limit"),
    ];
    let download = download(&failures.map(|(mirror, _)| mirror), folder.path());
    let message =
        download.timeout(Duration::from_secs(2)).run(&mut |_| {}).unwrap_err().to_string();
    assert_eq!(message.lines().count(), 1 + failures.len(), "{message}");
    for (line, (mirror, cause)) in message.lines().skip(1).zip(failures) {
        assert_mentions(line, &[mirror, cause]);
    }
    assert_eq!(file_count(folder.path()), 0);
}

#[test]
fn a_set_is_stored_whole_or_not_at_all() {
    let folder = TempDir::new().unwrap();
    let error = download(&["lacks-last"], folder.path()).run(&mut |_| {}).unwrap_err();
    assert_mentions(&error.to_string(), &[NAMES[3], "403"]);
    assert_eq!(file_count(folder.path()), 0);
}

#[test]
fn a_users_own_file_is_never_replaced() {
    let folder = TempDir::new().unwrap();
    put(folder.path(), NAMES[0], b"mine");
    let error = download(&["good"], folder.path()).run(&mut |_| {}).unwrap_err();
    assert_mentions(&error.to_string(), &[NAMES[0], "checksum"]);
    assert_eq!(fs::read(folder.path().join(NAMES[0])).unwrap(), b"mine");
}

#[test]
fn downloads_can_share_a_folder() {
    let folder = TempDir::new().unwrap();
    let download = download(&["good"], folder.path());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| download.run(&mut |_| {}).unwrap());
        }
    });
    assert_loads(folder.path());
    assert_eq!(file_count(folder.path()), 4);
}
