//! `cargo tracer` with cargo's own verbs.

use std::fs;

use crate::support::{Folder, Run};

const SOURCE: &str = r#"
fn main() { println!("ran with {:?}", std::env::args().nth(1)); }
#[cfg(test)]
fn wait_for_server() { std::thread::sleep(std::time::Duration::from_millis(900)); }
#[test] fn quick() {}
#[test] fn slow() { wait_for_server() }
#[test] #[ignore] fn skipped() {}
#[test] #[should_panic] fn rejects() { panic!() }
#[test] fn broken() { assert_eq!(1, 2, "sums differ") }
#[test] fn hangs() { let lock = std::sync::Mutex::new(0); let _first = lock.lock(); let _second = lock.lock(); }
"#;

#[test]
fn each_test_is_traced_named_and_checked() {
    let folder = Folder::new();
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("src/main.rs"), SOURCE).unwrap();
    fs::write(
        folder.path().join("Cargo.toml"),
        "[package]\nname = 'app'\nedition = '2024'\n[workspace]\n",
    )
    .unwrap();
    let run = |args: &str| {
        let mut command = folder.command(&format!("{} {args}", env!("CARGO_BIN_EXE_cargo-tracer")));
        Run::of(command.env_remove("CARGO_TARGET_DIR").env_remove("NEXTEST"))
    };

    let all = run("test");
    assert_eq!(all.status.code(), Some(101), "{}", all.stderr);
    for expected in [
        "3 passed; 2 failed; 1 ignored",
        "sums differ",
        "hangs had not finished",
        "[deadlock]",
        "slow took",
        "a sleep in app::wait_for_server",
    ] {
        assert!(all.stdout.contains(expected), "no {expected:?} in {}", all.stdout);
    }
    let checked = run("test --budget duration=700ms -- slow quick");
    assert_eq!(checked.status.code(), Some(3), "{}", checked.stdout);
    assert!(
        checked.stdout.contains("test slow ... FAILED")
            && checked.stdout.contains("4 filtered out"),
        "{}",
        checked.stdout
    );
    assert!(run("test --fail-on any rejects").status.success());
    let ran = run("run -- word").stdout;
    assert!(
        ran.contains("ran with Some(\"word\")") && ran.contains("Where the time went"),
        "{ran}"
    );
}
