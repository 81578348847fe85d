//! Every verb, option and value in a release's help is still accepted.

use super::{Binary, releases};
use crate::support::{Folder, Run};

/// A line of `-h` such as `-o, --output <FILE>`, with the text that follows it.
#[derive(Default)]
struct Flag {
    spellings: Vec<String>,
    placeholder: Option<String>,
    description: String,
}

fn verbs(help: &str) -> Vec<&str> {
    let section = help.split_once("Verbs:\n").unwrap().1.split("\n\n").next().unwrap();
    let starts_an_entry = |line: &&str| !line.starts_with("   ");
    section.lines().filter(starts_an_entry).filter_map(|it| it.split_whitespace().next()).collect()
}

fn flags(help: &str) -> Vec<Flag> {
    let mut flags: Vec<Flag> = Vec::new();
    for line in help.lines() {
        let text = line.trim_start();
        // A description that has been wrapped is indented further than any flag.
        let is_a_flag = text.starts_with('-') && line.len() - text.len() <= 6;
        if is_a_flag {
            let (usage, description) = text.split_once("  ").unwrap_or((text, ""));
            let mut flag = Flag { description: description.into(), ..Flag::default() };
            for word in usage.split([' ', ',']).filter(|word| !word.is_empty()) {
                let word = word.trim_end_matches("...");
                if word.starts_with('-') {
                    flag.spellings.push(word.into());
                } else {
                    flag.placeholder = Some(word.trim_matches(['<', '>']).into());
                }
            }
            flags.push(flag);
        } else if let Some(flag) = flags.last_mut() {
            flag.description += &format!(" {text}");
        }
    }
    flags
}

impl Flag {
    /// All that the help lists, or else samples of the kind. One empty value if it takes none.
    fn values(&self) -> Vec<String> {
        let description = self.description.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Some((_, rest)) = description.split_once("[possible values: ") {
            return rest.split_once(']').unwrap().0.split(", ").map(String::from).collect();
        }
        let samples: &[&str] = match self.placeholder.as_deref() {
            None => &[""],
            Some("TIME") => &["500ms", "10s", "2m"],
            Some("SIZE") => &["64K", "16M"],
            Some("BYTES" | "COUNT" | "PID") => &["7"],
            Some("EXPR") => &["trace=!%memory,read", "signal=SIGINT", "%futex"],
            Some("SET") => &["all", "none"],
            Some("ROLE") => &["stack,guard", "mutex", "allocator"],
            Some("ADDR") => &["9464", "127.0.0.1:9464"],
            Some("USER" | "GROUP") => &["root"],
            Some(_) => &["word"],
        };
        samples.iter().map(|sample| sample.to_string()).collect()
    }
}

/// Arguments are checked in order, and `-h` ends the run before anything is done. So help is printed
/// only if all that comes before it was accepted.
fn accepts(binary: &Binary, folder: &Folder, args: &str) -> bool {
    let run = Run::of(&mut binary.command(folder, &format!("{args} -h")));
    run.status.success() && !run.stdout.is_empty()
}

#[test]
fn each_is_still_accepted() {
    let (ours, folder) = (Binary::ours(), Folder::new());
    for release in releases() {
        let help = release.run(&folder, "-h").stdout;
        let mut lines = Vec::new();
        for verb in [""].into_iter().chain(verbs(&help)) {
            assert!(!accepts(&ours, &folder, &format!("{verb} --no-such-option")));
            for flag in flags(&release.run(&folder, &format!("{verb} -h")).stdout) {
                for spelling in &flag.spellings {
                    for value in flag.values() {
                        lines.push(format!("{verb} {spelling} {value}"));
                    }
                }
            }
        }
        assert!(lines.len() > 200, "{lines:#?}");
        lines.retain(|line| !accepts(&ours, &folder, line));
        let (refused_by_us, refused_by_both): (Vec<_>, Vec<_>) =
            lines.iter().partition(|line| accepts(&release, &folder, line));
        assert!(refused_by_us.is_empty(), "{} accepts {refused_by_us:#?}", release.name);
        assert!(refused_by_both.is_empty(), "these samples are wrong: {refused_by_both:#?}");
    }
}
