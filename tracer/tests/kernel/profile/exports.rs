//! Each format of the profile, read back by a reader that is not ours.

use super::{release, run, truth};
use crate::support::{Browser, Folder, Json, Value};

fn weight_of(folded: &str, part: &str) -> f64 {
    let lines = folded.lines().filter(|line| line.contains(part));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn every_format_has_the_programs_own_times() {
    require!(ebpf);
    require!(tool "go");
    require!(tool "chromium");
    let folder = Folder::new();
    let program = run(&folder, &format!("tracer record -o a.trec {}", release().display()));
    let export = |options: &str| run(&folder, &format!("tracer export --from a.trec -o {options}"));
    let is_near = |seen: f64, function| (0.85..1.15).contains(&(seen / truth(&program, function)));

    export("cpu.folded");
    let folded = folder.read("cpu.folded");
    assert!(folded.lines().all(|line| line.starts_with("timed_functions;")), "{folded}");
    assert!(
        is_near(weight_of(&folded, "::main;timed_functions::hash_password"), "hash_password"),
        "{folded}"
    );
    export("blocked.folded --weight blocked");
    let blocked = weight_of(&folder.read("blocked.folded"), ";[blocked: clock_nanosleep] ");
    let rounds = truth(&program, "read_config");
    assert!((rounds * 4e6..truth(&program, "wait_for_disk")).contains(&blocked), "{blocked}");

    export("cpu.pprof");
    let top = run(&folder, "go tool pprof -top -unit=ns -symbolize=none cpu.pprof").stdout;
    let line = top.lines().find(|line| line.ends_with("::hash_password")).unwrap();
    assert!(
        is_near(line.split("ns").next().unwrap().trim().parse().unwrap(), "hash_password"),
        "{top}"
    );

    export("cpu.svg");
    let page = format!(
        "<!doctype html><iframe></iframe><script>svg = {}</script>",
        Value::from(folder.read("cpu.svg")).to_string().replace('<', "\\u003c")
    );
    let titles = "[...new DOMParser().parseFromString(svg, 'image/svg+xml').querySelectorAll('title, parsererror')].map(node => node.textContent).join()";
    let titles = Browser::open(page.as_bytes()).eval(titles);
    assert!(
        titles.text().contains("::hash_password (") && !titles.text().contains("error"),
        "{titles}"
    );

    export("cpu.profile.json");
    let firefox: Value = serde_json::from_str(&folder.read("cpu.profile.json")).unwrap();
    let millis: u64 = firefox["threads"][0]["samples"]["weight"].list().iter().map(Json::int).sum();
    assert!((millis as f64 - weight_of(&folded, "") / 1e6).abs() <= 1.0, "{millis}");
}

#[test]
fn memory_is_weighed_where_it_grows_and_damage_is_shown() {
    let folder = Folder::new();
    run(&folder, "tracer record -o a.trec dd if=/dev/zero of=/dev/null bs=64M count=1");
    run(&folder, "tracer export --from a.trec -o a.folded --weight memory");
    let mebibytes = weight_of(&folder.read("a.folded"), "dd;") / f64::from(1 << 20);
    assert!((64.0..66.0).contains(&mebibytes), "{}", folder.read("a.folded"));

    run(&folder, "truncate -s -10 a.trec");
    run(&folder, "tracer export --from a.trec -o cut.folded --weight memory");
    assert!(folder.read("cut.folded").contains("[warning: the trace is cut short"));
}

#[test]
fn pprofs_duration_is_that_of_the_window() {
    require!(tool "go");
    let folder = Folder::new();
    run(&folder, "tracer record -o a.trec sleep 0.6");
    run(
        &folder,
        "tracer export --from a.trec --since 200ms --until 450ms --weight wall -o a.pprof",
    );
    let top = run(&folder, "go tool pprof -top -symbolize=none a.pprof").stdout;
    assert!(top.contains("Duration: 250ms"), "{top}");
}

#[test]
fn a_flame_graph_is_xml_whatever_a_thread_is_called() {
    require!(tool "python3");
    let folder = Folder::new();
    let name = "#\u{ffff}\u{fffe}<&";
    std::os::unix::fs::symlink("/bin/sleep", folder.path().join(name)).unwrap();
    let mut export = folder.command("tracer export --weight wall -o a.svg");
    assert!(export.args([&format!("./{name}"), "0.2"]).status().unwrap().success());
    let parse = "import xml.dom.minidom as dom; dom.parse('a.svg')";
    assert!(folder.command("python3 -c").arg(parse).status().unwrap().success());
    assert!(folder.read("a.svg").contains(r"<title>\x23\xef\xbf\xbf\xef\xbf\xbe&lt;&amp; ("));
}
