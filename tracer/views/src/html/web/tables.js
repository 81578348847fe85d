// The tables of functions, slow calls, tasks, locks and processes. Each row leads to the timeline.

import { largest, lengthOf, middleOf } from "./data.js";
import { byId, duration, el, fill, grouped, known, leftOut, link, moment, size, swatch, table } from "./dom.js";
/** @import { FutureRow, Holder, Lane, Lock, Peer, Process, Span } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Viewer } from "./viewer.js" */

/** How many rows show before the rest is folded away. */
const FIRST_ROWS = 10;
/** A deeper process is indented no further. */
const DEEPEST = 12;

/** @param {string[]} heads @param {Child[][]} rows */
export function tableCard(heads, rows, first = FIRST_ROWS) {
  const rest = rows.slice(first);
  return rows.length > 0 && el("div.card", table(heads, rows.slice(0, first)), rest.length > 0 && el("details", el("summary", `${rest.length} more`), table(heads, rest)));
}

/** @param {Viewer} viewer @param {Lane[]} lanes The first is pinned. @param {number} start @param {number} length */
function showSpan(viewer, lanes, start, length) {
  /** @type {Span} */
  const span = { start, end: start + length };
  viewer.jump(viewer.withBlockers(lanes, span), span, lanes.length ? { lane: lanes[0].index, time: middleOf(span) } : null);
}

/** Ids are reused, so it is the one that was alive then. @param {Viewer} viewer @param {number} pid @param {number} tid @param {number} time */
const threadAt = (viewer, pid, tid, time) => viewer.lanesOf(pid, [tid]).filter((lane) => lane.died >= time).slice(0, 1);

/** @param {Viewer} viewer */
export function showProfile(viewer) {
  const heads = ["function", ">on a CPU, with its libraries", ">in its own instructions", ">blocked", "mostly on"];
  /** @param {string} query */
  const find = (query) => {
    viewer.jump([], viewer.first, null);
    viewer.change({ query });
  };
  const rows = (viewer.trace.summary.profile ?? []).map((row) => [
    link(row.name, () => find(row.name)),
    // A library's function is the site of no stack, so it has its total instead.
    ...[(row.own_ns ?? 0) < (row.self_ns ?? 0) ? row.total_ns : row.own_ns, row.self_ns, row.blocked_ns].map((time) => known(time, duration)),
    row.blocked_on ?? "",
  ]);
  fill(byId("profile"), rows.length > 0 && el("p.faint", "Over the whole trace:"), tableCard(heads, rows));
}

/** @param {Viewer} viewer */
export function showSlowest(viewer) {
  const rows = viewer.trace.summary.slowest.map(({ name, role, pid, tid, thread, ts, duration_ns, at_least, site }) => [
    link(role ? `${name} (${role})` : name, () => showSpan(viewer, threadAt(viewer, pid, tid, ts), ts, duration_ns)),
    (at_least ? "over " : "") + duration(duration_ns),
    moment(ts, 3),
    `${thread ?? "?"}[${tid}]`,
    site ?? "unknown",
  ]);
  byId("slow").hidden = rows.length === 0;
  fill(byId("slowest"), tableCard(["call", ">took", ">from", "thread", "at"], rows));
}

/** Its longest stall, or else its longest stretch on a thread. @param {Viewer} viewer @param {FutureRow} future */
function showFuture(viewer, { pid, name, worst }) {
  if (worst) return showSpan(viewer, viewer.lanesOf(pid, [worst.task], true), worst.ts, worst.length_ns);
  const lanes = viewer.trace.lanes.filter((lane) => lane.isJob && lane.pid === pid && name !== null && lane.label.includes(name));
  const longest = largest(lanes.flatMap((lane) => lane.states.map((cell) => ({ lane, cell }))), ({ cell }) => lengthOf(cell));
  if (longest) viewer.jump(lanes, longest.cell, { lane: longest.lane.index, time: middleOf(longest.cell) });
}

/** @param {Viewer} viewer */
export function showFutures(viewer) {
  const { summary, lanes } = viewer.trace;
  const labels = lanes.filter((lane) => lane.isJob).map((lane) => lane.label);
  const heads = ["future", ">live", ">seen", ">oldest", ">on a CPU", ">blocked", "waiting for"];
  const rows = summary.futures.rows.map((row) => [
    // A task that slept throughout has no lane.
    row.worst || labels.some((label) => row.name !== null && label.includes(row.name)) ? link(row.title, () => showFuture(viewer, row)) : row.title,
    known(row.live, grouped),
    grouped(row.seen),
    ...[row.oldest_ns, row.cpu_ns, row.blocked_ns].map((time) => known(time, duration)),
    row.waiting.map(({ on, tasks }) => `${on} (${grouped(tasks)})`).join(", "),
  ]);
  byId("tasks").hidden = rows.length === 0;
  fill(byId("futures"), tableCard(heads, rows), leftOut(summary.futures.leftOut, "future"));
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

/** @param {Viewer} viewer @param {string} heading @param {Lock[]} locks */
function lockTable(viewer, heading, locks) {
  /** @param {Lock} lock */
  const showLongest = ({ pid, longest: { tid, ts }, longest_ns, holders }) => {
    const others = viewer.lanesOf(pid, holders.map((holder) => holder.tid));
    showSpan(viewer, [...threadAt(viewer, pid, tid, ts), ...others], ts, longest_ns);
  };
  const rows = locks.map((lock) => [
    el("span", swatch(lock.contention ? "lock" : "blocked"), link(lock.title, () => showLongest(lock))),
    duration(lock.wait_ns),
    grouped(lock.waits),
    duration(lock.longest_ns),
    lock.site ?? "unknown",
    lock.holders.slice(0, 1).map((it) => link(describeHolder(it), () => showSpan(viewer, threadAt(viewer, lock.pid, it.tid, it.ts), it.ts, it.longest_ns)))[0] ?? "",
    peerList(lock.waiters),
    peerList(lock.wakers),
  ]);
  return tableCard([heading, ">time waited", ">waits", ">longest", "mostly at", "held by", "waiters", "wakers"], rows);
}

/** @param {Viewer} viewer */
export function showLocks(viewer) {
  const { locks } = viewer.trace.summary;
  fill(
    byId("locks"),
    lockTable(viewer, "contended lock", locks.rows.filter((lock) => lock.contention)) || el("p", "No wait is known to have been for a contended lock."),
    lockTable(viewer, "idle, or of unknown role", locks.rows.filter((lock) => !lock.contention)),
    leftOut(locks.leftOut, "lesser lock"),
  );
}

/** Each comes after its parent, with its depth. @param {Process[]} processes */
function inTreeOrder(processes) {
  /** @type {Map<number, Process>} */
  const latest = new Map();
  /** @type {Map<Process | undefined, Process[]>} */
  const children = new Map();
  for (const process of processes.toSorted((a, b) => a.start - b.start || a.pid - b.pid)) {
    const parent = latest.get(process.parent ?? 0);
    if (!children.get(parent)?.push(process)) children.set(parent, [process]);
    latest.set(process.pid, process);
  }
  /** @param {Process | undefined} parent @param {number} depth @returns {[Process, number][]} */
  const below = (parent, depth) => (children.get(parent) ?? []).flatMap((child) => [[child, depth], ...below(child, depth + 1)]);
  return below(undefined, 0);
}

/** @param {Viewer} viewer */
export function showProcesses(viewer) {
  const { summary, lanes } = viewer.trace;
  const rows = inTreeOrder(summary.processes.rows).map(([{ pid, command, start, length, running, resident, threads, exit }, depth]) => {
    const show = () => viewer.jump(lanes.filter((lane) => lane.pid === pid), { start, end: start + length }, null);
    const name = el("div.process", link(command ?? "?", show));
    name.style.paddingLeft = `${Math.min(depth, DEEPEST) * 1.2}em`;
    name.classList.toggle("child", depth > 0);
    return [name, String(pid), moment(start, 3), duration(length), known(running, duration), known(resident, size), grouped(threads), exit];
  });
  byId("family").hidden = rows.length < 2;
  const heads = ["process", ">pid", ">from", ">lived", ">on a CPU", ">peak resident", ">threads", "end"];
  fill(byId("processes"), tableCard(heads, rows, 3 * FIRST_ROWS), leftOut(summary.processes.leftOut, "smaller process"));
}
