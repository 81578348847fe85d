//! Names for a stripped binary, from files that are kept elsewhere.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::{run, stripped_copy};
use crate::support::{Folder, Run, rust_program, workspace};

const WITH_LINE: &str = "timed_functions::wait_for_disk at timed_functions.rs:";

fn stripped() -> Folder {
    stripped_copy(&rust_program("timed_functions", "-O -g"))
}

#[test]
fn a_recording_of_a_stripped_binary_is_named_later_but_never_from_another_build() {
    let folder = stripped();
    // The hint is given where most samples lack names, and those of the dynamic loader have them.
    run(&folder, "tracer record -o a.trec ./app 40");
    let report = |options: &str| {
        run(&folder, &format!("tracer report --only profile --from a.trec {options}")).stdout
    };
    assert!(!report("").contains("wait_for_disk") && report("").contains("--debug-dir"));
    assert!(report("--debug-dir elsewhere").contains(WITH_LINE));
    assert!(
        run(&folder, "tracer report --only profile --debug-dir elsewhere ./app 5")
            .stdout
            .contains(WITH_LINE)
    );

    let other_build = rust_program("timed_functions", "-g");
    std::fs::copy(other_build, folder.path().join("elsewhere/app.debug")).unwrap();
    assert!(!report("--debug-dir elsewhere").contains("wait_for_disk"));
}

#[test]
fn mini_debug_info_gives_function_names() {
    require!(tool "xz");
    let folder = stripped();
    run(&folder, "objcopy --strip-debug elsewhere/app.debug mini");
    run(&folder, "xz -1 mini");
    run(&folder, "objcopy --add-section .gnu_debugdata=mini.xz app");
    assert!(
        run(&folder, "tracer report --only profile ./app 5")
            .stdout
            .contains("timed_functions::wait_for_disk")
    );
}

#[test]
fn debuginfod_is_asked_only_if_it_is_named() {
    require!(tool "debuginfod-find");
    let folder = stripped();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let file = std::fs::read(folder.path().join("elsewhere/app.debug")).unwrap();
    // It answers every build id with the same file, which the tracer must refuse for libc.
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                file.len()
            );
            let _ = client.write_all(&[head.as_bytes(), &file].concat());
        }
    });
    let report = |urls: &str| {
        let mut command = folder.command("tracer report --only profile ./app 5");
        command
            .env("DEBUGINFOD_URLS", urls)
            .env("DEBUGINFOD_CACHE_PATH", folder.path().join("cache"))
            .env("no_proxy", "*");
        Run::of(&mut command).stdout
    };
    assert!(!report("").contains("::wait_for_disk"));
    assert!(report(&url).contains(WITH_LINE));
}

#[test]
fn cargo_tracer_gets_lines_and_leaves_the_package_as_it_was() {
    let folder = Folder::new();
    let manifest = "[package]\nname = 'svc'\nedition = '2024'\n[profile.release]\nstrip = true\n";
    std::fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    std::fs::create_dir(folder.path().join("src")).unwrap();
    std::fs::copy(
        workspace().join("targets/fixtures/standalone/timed_functions.rs"),
        folder.path().join("src/main.rs"),
    )
    .unwrap();
    let mut command = folder.command(env!("CARGO_BIN_EXE_cargo-tracer"));
    command.args(["tracer", "--only", "profile", "--", "7"]);
    let traced = Run::of(command.env_remove("CARGO_TARGET_DIR"));
    assert!(
        traced.stdout.contains("svc::wait_for_disk at src/main.rs:"),
        "{}{}",
        traced.stdout,
        traced.stderr
    );
    assert!(traced.stdout.contains("read_config 7"));
    assert_eq!(folder.read("Cargo.toml"), manifest);
    assert!(!folder.path().join("target/release").exists());
}
