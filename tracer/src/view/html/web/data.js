// The trace as the exporter wrote it. Times are nanoseconds.

/**
 * @typedef {{kind: string, tids: number[], tasks?: number[], message: string, evidence: string[], stack: string[], remedy: string, symptom_of?: string}} Finding
 * @typedef {{tid: ?number, name: ?string, count: number}} Peer
 * @typedef {{tid: number, name: ?string, stack: {function?: string}[], doing: string, longest_ns: number}} Holder
 * @typedef {{contention: boolean, waits: number, wait_ns: number, longest_ns: number, site: ?string,
 *   waiters: Peer[], wakers: Peer[], holders: Holder[]}} Lock
 * @typedef {{count: number, p50_ns: number, p99_ns: number, max_ns: number,
 *   buckets: {below_ns: number, count: number}[]}} Distribution
 * @typedef {Record<string, number>} ByRole
 * @typedef {{complete: boolean, peak_bytes: number, by_role: ByRole, end_bytes: number, end_by_role: ByRole,
 *   resident: ?{bytes: number, by_role: ByRole}, per_thread: ?{bytes: number, resident_bytes: ?number}}} Totals
 * @typedef {[start: string, bytes: number, role: string, name: string, isMapped: boolean, uses: number]} Region
 * @typedef {{name: string, totals: Totals, regions: Region[], regionsLeftOut: number}} Space
 *
 * @typedef {{name: string, own_ns: ?number, self_ns: ?number, blocked_ns: ?number, blocked_on: ?string}} FunctionRow
 *
 * @typedef {{live: ?number, seen: number, oldest_ns: ?number, cpu_ns: ?number, blocked_ns: ?number,
 *   waiting: {on: string, tasks: number}[]}} FutureRow
 *
 * @typedef {object} Summary
 * @property {string[]} command
 * @property {?string} backend
 * @property {string} exit
 * @property {number} start
 * @property {number} end
 * @property {number} events
 * @property {number} lost
 * @property {boolean} complete
 * @property {number} threads
 * @property {?number} cpus
 * @property {string[]} warnings
 * @property {string[]} unchecked
 * @property {Finding[]} findings
 * @property {?number} resolution Neighbours that fit within this were merged.
 * @property {number} threadsLeftOut
 * @property {number} jobsLeftOut Tasks and fibers.
 * @property {number} flowsLeftOut
 * @property {[title: string, FutureRow][]} futures
 * @property {number} futuresLeftOut
 * @property {?FunctionRow[]} profile
 * @property {Space[]} spaces
 * @property {number} spacesLeftOut
 * @property {[title: string, Lock][]} locks
 * @property {number} locksLeftOut
 * @property {[title: string, ?Distribution][]} histograms
 *
 * @typedef {{summary: Summary, texts: string[], losses: number[], flows: [thread: number, time: number][][],
 *   threads: {label: string, ids: [pid: number, tid: number], isJob: boolean, rows: number[][]}[]}} Written
 *
 * @typedef {object} Cell One span, or `count` of them, with the kind and the text of the longest.
 * @property {number} start
 * @property {number} end
 * @property {number} kind
 * @property {string} text
 * @property {number} count
 * @property {?number[]} times For several spans, their time by kind.
 *
 * @typedef {{label: string, pid: number, tid: number, states: Cell[], calls: Cell[], marks: Cell[],
 *   times: number[], born: number, died: number, isJob: boolean}} Thread Or a task, with its id for a tid, or a fiber.
 * @typedef {{from: Thread, woken: number, to: Thread, polled: number}} Flow
 * @typedef {{summary: Summary, losses: Cell[], threads: Thread[], flows: Flow[]}} Trace
 * @typedef {{name: string, color: string}} Kind
 */

export const KINDS = 5;

/** @type {Kind[]} */
export const STATES = [
  { name: "running", color: "running" },
  { name: "runnable", color: "runnable" },
  { name: "blocked on a lock", color: "lock" },
  { name: "blocked", color: "blocked" },
  { name: "stopped by the tracer", color: "held" },
];

/** @type {Kind[]} */
export const CALLS = [
  { name: "call", color: "call" },
  { name: "memory or clone call", color: "memory" },
  { name: "failed call", color: "failed" },
];

/** @type {Kind[]} */
export const MARKS = [
  { name: "page fault", color: "memory" },
  { name: "exec, rename or end", color: "faint" },
  { name: "signal", color: "alarm" },
];

/** @param {string} json @returns {Trace} */
export function parseTrace(json) {
  /** @type {Written} */
  const written = JSON.parse(json);
  const { summary, texts } = written;
  const threads = written.threads.map(({ label, ids: [pid, tid], isJob, rows }) => {
    const [states, calls, marks] = rows.map((row) => unpack(row, texts));
    const born = Math.min(summary.end, ...[states, calls, marks].map((row) => row.at(0)?.start ?? Infinity));
    const died = Math.max(born, ...[states, calls, marks].map((row) => row.at(-1)?.end ?? 0));
    return { label, pid, tid, isJob, states, calls, marks, times: timeByKind(states), born, died };
  });
  const flows = written.flows.map(([[from, woken], [to, polled]]) => ({ from: threads[from], woken, to: threads[to], polled }));
  return { summary, losses: unpack(written.losses, texts), threads, flows };
}

/** @param {number[]} flat @param {string[]} texts */
function unpack(flat, texts) {
  /** @type {Cell[]} */
  const cells = [];
  for (let at = 0, end = 0; at < flat.length; ) {
    const start = end + flat[at++];
    end = start + flat[at++];
    const [kind, text, count] = [flat[at++], texts[flat[at++]], flat[at++]];
    cells.push({ start, end, kind, text, count, times: count > 1 ? flat.slice(at, (at += KINDS)) : null });
  }
  return cells;
}

/** @param {Cell[]} cells */
export function timeByKind(cells) {
  /** @type {number[]} */
  const sums = Array(KINDS).fill(0);
  for (const { start, end, kind, times } of cells) {
    if (times) times.forEach((time, index) => (sums[index] += time));
    else sums[kind] += end - start;
  }
  return sums;
}

/** The index of the first cell that ends at `time` or later. @param {Cell[]} cells @param {number} time */
export function firstFrom(cells, time) {
  let [low, high] = [0, cells.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (cells[middle].end < time) low = middle + 1;
    else high = middle;
  }
  return low;
}
