// The heading, findings, tasks, profile, locks and histograms.

import { byId, counted, duration, el, fill, grouped, leftOut, swatch, table } from "./dom.js";
/** @import { Distribution, Finding, Holder, Lock, Peer, Summary } from "./data.js" */

/** How many locks show before the rest is folded away. */
const FIRST_LOCKS = 10;

/** @param {string} text */
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {Summary} summary */
export function showHeading({ command, backend, exit, start, end, events, lost, threads, cpus }) {
  const title = command.join(" ") || "A trace";
  document.title = `${title} - tracer`;
  fill(byId("command"), title);
  const facts = [duration(end - start), counted(threads, "thread"), cpus && counted(cpus, "CPU"), counted(events, "event"), `${grouped(lost)} lost`, backend, exit];
  fill(byId("facts"), facts.filter(Boolean).join(" · "));
}

/** @param {Summary} summary @param {(tids: number[]) => void} showThreads */
export function showFindings({ complete, warnings, findings, unchecked }, showThreads) {
  /** @param {string[]} lines */
  const list = (lines) => el("ul", ...lines.map((line) => el("li", line)));
  /** @param {Finding} finding */
  const card = ({ kind, tids, tasks = [], message, evidence, stack, remedy, symptom_of }) => {
    const button = el("button", `Show ${tasks.length ? counted(tasks.length, "task") : counted(tids.length, "thread")}`);
    button.onclick = () => showThreads([...tids, ...tasks]);
    const title = el("h3", capital(`${kind}${symptom_of ? `, a symptom of ${symptom_of}` : ""}`.replaceAll("-", " ")));
    return el("div.card.finding", tids.length + tasks.length > 0 && button, title, el("p", message), list([...evidence, ...stack.map((frame) => `at ${frame}`)]), el("p", el("span.faint", "Remedy: "), remedy));
  };
  fill(
    byId("findings"),
    (warnings.length > 0 || !complete) && el("div.card.warning", el("h3", complete ? "Read with care" : "The trace is incomplete"), list(warnings)),
    ...findings.map(card),
    !findings.length && el("div", el("p", "Nothing wrong was found. This trace could not have shown:"), list(unchecked)),
  );
}

/** @param {?number} time */
const known = (time) => (time === null ? "-" : duration(time));

/** @param {Summary} summary */
export function showFutures({ futures, futuresLeftOut }) {
  const heads = ["future", ">live", ">seen", ">oldest", ">on a CPU", ">blocked", "waiting for"];
  const rows = futures.map(([title, row]) => [
    title,
    row.live === null ? "-" : grouped(row.live),
    grouped(row.seen),
    ...[row.oldest_ns, row.cpu_ns, row.blocked_ns].map(known),
    row.waiting.map(({ on, tasks }) => `${on} (${grouped(tasks)})`).join(", "),
  ]);
  byId("tasks").hidden = rows.length === 0;
  fill(byId("futures"), el("div.card", table(heads, rows)), leftOut(futuresLeftOut, "future"));
}

/** @param {Summary} summary */
export function showProfile({ profile }) {
  const heads = ["function", ">on a CPU, with its libraries", ">in its own instructions", ">blocked", "mostly on"];
  const rows = profile?.map((row) => [row.name, known(row.own_ns), known(row.self_ns), known(row.blocked_ns), row.blocked_on ?? ""]);
  fill(byId("profile"), rows ? el("div.card", table(heads, rows)) : el("p", "No stacks were sampled."));
}

/** @param {Peer[]} peers */
function peerList(peers) {
  const names = peers.slice(0, 2).map(({ tid, name }) => (tid === null ? (name ?? "interrupt or untraced task") : `${name ?? "?"}[${tid}]`));
  return names.join(", ") + (peers.length > names.length ? " and others" : "");
}

/** @param {Holder} holder */
function describeHolder({ tid, name, stack, doing, longest_ns }) {
  const place = stack[0]?.function ? ` in ${stack[0].function}` : "";
  return `${name ?? "?"}[${tid}]${place}, ${doing} ${duration(longest_ns)}`;
}

/** @param {string} heading @param {[string, Lock][]} locks */
function lockTables(heading, locks) {
  const heads = [heading, ">time waited", ">waits", ">longest", "mostly at", "held by", "waiters", "wakers"];
  const rows = locks.map(([title, lock]) => [
    el("span", swatch(lock.contention ? "lock" : "blocked"), title),
    duration(lock.wait_ns),
    grouped(lock.waits),
    duration(lock.longest_ns),
    lock.site ?? "unknown",
    lock.holders.slice(0, 1).map(describeHolder).join(""),
    peerList(lock.waiters),
    peerList(lock.wakers),
  ]);
  const rest = rows.splice(FIRST_LOCKS);
  return rows.length > 0 && el("div.card", table(heads, rows), rest.length > 0 && el("details", el("summary", `${rest.length} more`), table(heads, rest)));
}

/** @param {Summary} summary */
export function showLocks({ locks, locksLeftOut }) {
  fill(
    byId("locks"),
    lockTables("contended lock", locks.filter(([, lock]) => lock.contention)) || el("p", "No wait is known to have been for a contended lock."),
    lockTables("idle, or of unknown role", locks.filter(([, lock]) => !lock.contention)),
    leftOut(locksLeftOut, "lesser lock"),
  );
}

/** @param {Distribution} distribution */
function histogram({ count, p50_ns, p99_ns, max_ns, buckets }) {
  const most = Math.max(...buckets.map((bucket) => bucket.count));
  const rows = [];
  for (let below = buckets[0].below_ns; below <= buckets[buckets.length - 1].below_ns; below *= 2) {
    const here = buckets.find((bucket) => bucket.below_ns === below)?.count ?? 0;
    const length = el("div.count");
    length.style.width = here ? `max(1px, ${(100 * here) / most}%)` : "0";
    rows.push([`< ${duration(below)}`, grouped(here), length]);
  }
  const figures = `${grouped(count)} in all; median ${duration(p50_ns)}, p99 ${duration(p99_ns)}, longest ${duration(max_ns)}`;
  return el("div", el("p.faint", figures), table([">", ">", ""], rows));
}

/** @param {Summary} summary */
export function showHistograms({ histograms }) {
  const cards = histograms.map(([title, distribution]) =>
    el("div.card", el("h3", capital(title)), distribution ? histogram(distribution) : el("p.faint", "None was seen.")),
  );
  fill(byId("histograms"), ...cards);
}
