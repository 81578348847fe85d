//! How long the exported page takes to load and to redraw, with a million events.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::Lab;
use super::stats::Samples;
use crate::{chromium, table};

const CASES: [(&str, &str); 2] = [
    ("A million calls in one thread", "syscall_overhead 1000000 getppid"),
    ("A million events in 50,000 threads", "reuse 50000 spawn"),
];

/// Has each frame drawn as soon as the key that asks for it has been handled.
const BEFORE: &str =
    "<script>const frames = []; requestAnimationFrame = (draw) => frames.push(draw);</script>";
/// Reading a pixel makes the browser carry out what was drawn. The keys zoom in and out again.
const AFTER: &str = r#"<script type="module">
const finish = () => {
  frames.splice(0).forEach((draw) => draw());
  document.getElementById("canvas").getContext("2d").getImageData(0, 0, 1, 1);
  return performance.now();
};
const loaded = finish();
const redraws = [..."wdwawsss"].map((key) => {
  const began = performance.now();
  dispatchEvent(new KeyboardEvent("keydown", { key }));
  return finish() - began;
});
document.documentElement.replaceChildren(`timed ${loaded} ${Math.max(...redraws)} ms`);
</script>"#;

pub fn run(lab: &Lab) -> Result<()> {
    let mut rows = vec![table::row([
        "The page, in Chromium",
        "Size, MiB",
        "Load, ms",
        "Slowest of 8 redraws, ms",
    ])];
    for (name, workload) in CASES {
        lab.run_line(&format!(
            "tracer record --backend ebpf --buffer-size 256M -o out {workload}"
        ))?;
        lab.run_line("tracer export -o page.html --from out")?;
        let path = lab.scratch.join("page.html");
        let page = fs::read_to_string(&path)?;
        fs::write(&path, page.replacen("<body>", &format!("<body>{BEFORE}"), 1) + AFTER)?;
        let (mut loads, mut redraws) = (Samples::default(), Samples::default());
        for _ in 0..lab.few_pairs() {
            let output = chromium::command(&lab.scratch, "page.html", (1400, 1000))
                .arg("--dump-dom")
                .output();
            let output = String::from_utf8(output.context("cannot run chromium")?.stdout)?;
            let times = output.rsplit_once("timed ").map_or("", |(_, times)| times);
            let times: Vec<f64> = times.split(' ').map_while(|time| time.parse().ok()).collect();
            ensure!(times.len() == 2, "the page of `{workload}` has not drawn itself");
            loads.push(times[0]);
            redraws.push(times[1]);
        }
        let size = format!("{:.0}", page.len() as f64 / f64::from(1 << 20));
        rows.push(table::row([name, &size, &loads.to_string(), &redraws.to_string()]));
    }
    table::print(&rows);
    Ok(())
}
