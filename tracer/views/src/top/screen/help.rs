//! The keys, and what the columns and lanes mean.

use super::text::*;
use crate::top::Origin;

type Section = (&'static str, &'static [(&'static str, &'static str)]);

const EVERYWHERE: Section = (
    "keys",
    &[
        ("1-9 Tab", "choose a screen"),
        ("↑ ↓ j k", "move, as do PgUp, PgDn, Home and End"),
        ("Enter Esc", "open a thread or a group; go back"),
        ("s S r", "sort by the next column; by the one before; in reverse"),
        ("/ g", "filter by name, tid or wait; group by name, process or future"),
        ("a", "figures for the last second, or since the start"),
        ("+ - f", "zoom the timeline in; out; to fit"),
        ("← → H L", "move its cursor by a column; by twenty"),
        (", .", "to the selected thread's switch before; after"),
        ("p c", "to a stop-the-world pause; list every CPU"),
        ("^Z ^L", "suspend; draw again"),
    ],
);

const LIVE: Section = (
    "a running program",
    &[
        ("Space", "freeze the screen, while the trace goes on"),
        ("w", "save the last seconds as a recording in this folder"),
        ("q ^C", "quit: a launched program is ended, an attached one runs on"),
    ],
);

const RECORDING: Section = (
    "a recording",
    &[
        ("Space < >", "play or pause; slower; faster"),
        ("[ ] { } 0", "seek by a second of play; by ten; to the start"),
        ("q ^C", "quit"),
    ],
);

const MEANINGS: Section = (
    "columns and lanes",
    &[
        ("RUN% RQ%", "time on a CPU; time runnable, waiting in the run queue for one"),
        ("BLK%", "time blocked: asleep until something happens"),
        ("VOL INV", "switches because it blocked; because it was preempted or yielded"),
        ("SWITCHES", "both kinds over eight seconds, each row to its own scale"),
        (
            "RQ p50 p99",
            "one wait in the run queue, since the start; of a group, the worst member's",
        ),
        ("MIGR", "moves to another CPU, since the start"),
        ("cpu N", "how busy the traced threads kept it"),
        ("queued", "the mean number of runnable threads, + for ten or more; likewise \"on locks\""),
        ("▼ ?", "a stop-the-world pause; not known, as after a loss"),
    ],
);

pub fn page(origin: Origin, room: usize) -> Vec<Line> {
    let own = if origin == Origin::Recording { RECORDING } else { LIVE };
    let section = |(title, entries): Section| {
        let entries = entries
            .iter()
            .flat_map(move |(key, meaning)| wrap(&pad(key, 12), meaning, room, PLAIN));
        std::iter::once(rule(title, room)).chain(entries)
    };
    [EVERYWHERE, own, MEANINGS].into_iter().flat_map(section).collect()
}
