//! Where `train` and `eval` get their images. Downloads go to the loopback interface only.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use crate::{Outcome, Sandbox, assert_contains, number};

const TRAIN: &str = "train --model linear --epochs 1";

/// A server that refuses everything: its URL, and the first line of each request.
fn refusing_server() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, requests)) =
        (format!("http://{}", listener.local_addr().unwrap()), channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let _ = sender
                .send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().remove(0));
            let _ = client.write_all(
                b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
            );
        }
    });
    (url, requests)
}

fn with_mirrors(sandbox: &Sandbox, arguments: &str, mirrors: &str) -> Command {
    let mut command = sandbox.command(arguments);
    for name in ["all_proxy", "http_proxy", "https_proxy", "no_proxy"] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
    command.env("FERROTILE_MIRROR", mirrors);
    command
}

fn run(command: &mut Command) -> Outcome {
    command.output().unwrap().into()
}

#[test]
fn the_cache_comes_before_the_sample() {
    let sandbox = Sandbox::new();
    sandbox.put_data("cache/mnist");
    let epoch = &sandbox.json(TRAIN)[0];
    assert_eq!(number(&epoch["train_images"]), 200.0);
    assert_contains(epoch["data"].as_str().unwrap(), &["the cache"]);
    sandbox.put("cache/mnist/t10k-labels-idx1-ubyte", b"");
    sandbox.run(TRAIN).ends(1, &["t10k-labels-idx1-ubyte", "empty", "--download"]);
}

#[test]
fn a_missing_folder_is_an_error_and_not_the_sample() {
    Sandbox::new().run(&format!("{TRAIN} --data typo")).ends(1, &["typo", "no such folder"]);
}

#[test]
fn eval_needs_only_the_test_files() {
    let sandbox = Sandbox::with_small_data();
    let trained = sandbox.json(&format!("{TRAIN} --data small --save net"));
    std::fs::remove_file(sandbox.path("small/train-images-idx3-ubyte")).unwrap();
    assert_eq!(
        sandbox.json("eval net --data small")[0]["test_accuracy"],
        trained[0]["test_accuracy"]
    );
}

#[test]
fn the_network_is_touched_only_when_asked_and_needed() {
    let (sandbox, (mirror, requests)) = (Sandbox::with_small_data(), refusing_server());
    run(&mut with_mirrors(&sandbox, &format!("{TRAIN} --max-steps 1"), &mirror)).ends(0, &[]);
    run(&mut with_mirrors(&sandbox, &format!("{TRAIN} --data small --download"), &mirror))
        .ends(0, &[]);
    assert_eq!(requests.try_iter().count(), 0);

    let mirrors = format!("{mirror}/first, {mirror}/second/");
    run(&mut with_mirrors(&sandbox, &format!("{TRAIN} --download"), &mirrors))
        .ends(1, &["/first/train-images-idx3-ubyte.gz: HTTP status 403", "/second/train-images"]);
    assert_eq!(std::fs::read_dir(sandbox.path("cache/mnist")).unwrap().count(), 0);
}

#[test]
fn the_proxy_variables_are_followed() {
    let ((mirror, direct), (proxy, proxied)) = (refusing_server(), refusing_server());
    let sandbox = Sandbox::new();
    let mut command = with_mirrors(&sandbox, &format!("{TRAIN} --download"), &mirror);
    run(command.env("http_proxy", proxy)).ends(1, &["403"]);
    assert_eq!((direct.try_iter().count(), proxied.try_iter().count()), (0, 1));
    run(command.env("no_proxy", "127.0.0.1")).ends(1, &["403"]);
    assert_eq!((direct.try_iter().count(), proxied.try_iter().count()), (1, 0));
}
