// The trace as the exporter wrote it. Times are nanoseconds.

/**
 * @template T
 * @typedef {{rows: T[], leftOut: number}} Some
 */

/**
 * @typedef {{what: "call" | "computing" | "calling" | "message" | "queued" | "signal" | "spawn" | "stuck-task" | "nothing",
 *   tid: ?number, task: ?number, span: ?[start: number, end: number], function: ?string}} Worst
 * @typedef {{pid: number, id: number, label: string, since: number, on: string, others: number[]}} StuckTask
 * @typedef {{kind: string, pid: number, tids: number[], tasks?: number[], worst: Worst, message: string, evidence: string[],
 *   stack: string[], remedy: string, symptom_of?: string, severity: "fault" | "note", allowed?: boolean}} Finding
 * @typedef {{tid: ?number, name: ?string, count: number}} Peer
 * @typedef {{tid: number, name: ?string, ts: number, stack: {function?: string}[], doing: string, longest_ns: number}} Holder
 * @typedef {{title: string, pid: number, contention: boolean, waits: number, wait_ns: number, longest_ns: number,
 *   longest: {tid: number, ts: number}, site: ?string, waiters: Peer[], wakers: Peer[], holders: Holder[]}} Lock
 * @typedef {{name: string, role: ?string, pid: number, tid: number, thread: ?string, ts: number, duration_ns: number,
 *   at_least: boolean, site: ?string}} SlowCall
 * @typedef {{count: number, p50_ns: number, p99_ns: number, max_ns: number,
 *   buckets: {below_ns: number, count: number}[]}} Distribution
 * @typedef {Record<string, number>} ByRole
 * @typedef {{complete: boolean, peak_bytes: number, by_role: ByRole, end_by_role: ByRole,
 *   resident: ?{bytes: number, by_role: ByRole}, per_thread: ?{bytes: number, resident_bytes: ?number}}} Totals
 * @typedef {[start: string, bytes: number, role: string, name: string, isMapped: boolean, uses: number]} Region
 * @typedef {{name: string, totals: Totals, lasting: number, peak: ?ByRole, fullest: ?[threads: number, ByRole],
 *   regions: Some<Region>}} Space
 * @typedef {{name: string, own_ns: ?number, self_ns: ?number, total_ns: ?number, blocked_ns: ?number, blocked_on: ?string}} FunctionRow
 * @typedef {{title: string, name: ?string, pid: number, live: ?number, seen: number, oldest_ns: ?number, cpu_ns: ?number,
 *   blocked_ns: ?number, waiting: {on: string, tasks: number}[], worst: ?{ts: number, task: number, length_ns: number}}} FutureRow
 * @typedef {{pid: number, parent: ?number, command: ?string, start: number, length: number, running: ?number,
 *   resident: ?number, threads: number, exit: string}} Process
 * @typedef {{text: string, doing: string, time: number}} Step
 * @typedef {Span & {taskOf: ?number, id: number, step: Step}} Leg It is on a task of that process, or else on a thread.
 * @typedef {{path: Some<Step>, legs: Leg[], awaits: Some<{step: Step, tasks: number, future: ?string}>,
 *   phases: (Span & {cpus: number, step: Step})[]}} Account
 * @typedef {Span & {legs: Leg[]}} SlowRequest
 * @typedef {{name: string, cells: string[], steps: string[][], slowest: SlowRequest[]}} Endpoint
 *
 * @typedef {object} Limits What did not fit the page.
 * @property {?number} resolution Neighbours that fit within this were merged.
 * @property {number} threads
 * @property {number} jobs Tasks and fibers.
 * @property {number} flows
 * @property {?number} sampleResolution
 * @property {boolean} hasDroppedSamples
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
 * @property {string[]} filters
 * @property {boolean} isRedacted
 * @property {string[]} warnings
 * @property {string[]} unchecked
 * @property {Finding[]} findings
 * @property {string[]} answers
 * @property {Account} time
 * @property {{notes: string[], endpoints: Some<Endpoint>, peers: Some<string[][]>}} requests
 * @property {Some<{pid: number, summary: string, owners: string[][], arenas: string[][]}>} heaps
 * @property {StuckTask[]} stuckTasks
 * @property {?(Some<string[]> & {baseline: string, noisy: number, warnings: string[]})} changes Since the baseline.
 * @property {?FunctionRow[]} profile
 * @property {SlowCall[]} slowest
 * @property {Limits} limits
 * @property {Some<FutureRow>} futures
 * @property {Some<Space>} spaces
 * @property {Some<Lock>} locks
 * @property {Some<Process>} processes
 * @property {[title: string, Distribution][]} histograms
 *
 * @typedef {[text: string, note: string, stack: ?number]} Detail
 * @typedef {[name: string, author: "own" | "library" | "kernel"]} Frame
 * @typedef {{names: Frame[], nodes: [caller: ?number, name: number][]}} Stacks A stack is its innermost node.
 * @typedef {{ts: number, threads: number, anonymous: ?number, mapped: ?number}} Point
 *
 * @typedef {object} Written
 * @property {Summary} summary
 * @property {Detail[]} details
 * @property {Stacks} stacks
 * @property {number[]} losses
 * @property {{label: string, ids: [pid: number, id: number], isJob: boolean, rows: number[][]}[]} threads
 * @property {[lane: number, time: number][][]} flows
 * @property {[waiter: number, other: number, start: number, end: number][]} waits
 * @property {[lane: number, task: ?number, stack: number, weight: number, start: number, end: number, amount: number][]} samples
 * @property {Point[]} counters
 *
 * @typedef {{start: number, end: number}} Span
 *
 * @typedef {object} Cell One span, or `count` of them, with the kind and the detail of the longest.
 * @property {number} start
 * @property {number} end
 * @property {number} kind
 * @property {number} detail An index into the trace's details.
 * @property {number} count
 * @property {?number[]} times For several spans, their time by kind.
 *
 * @typedef {Span & {thread: Lane, task: ?Lane, stack: number, weight: number, amount: number}} Sample
 *
 * @typedef {object} Lane A thread, a task or a fiber.
 * @property {number} index
 * @property {string} label
 * @property {number} pid
 * @property {number} id Of the thread or the task.
 * @property {boolean} isJob
 * @property {Cell[]} states
 * @property {Cell[]} calls
 * @property {Cell[]} marks
 * @property {Sample[]} samples Those on a CPU, in order.
 * @property {Sample[]} sleeps Those of blocked time, in order of their ends.
 * @property {number[]} times By state.
 * @property {number} born
 * @property {number} died
 *
 * @typedef {{from: Lane, woken: number, to: Lane, polled: number}} Flow
 * @typedef {Span & {waiter: Lane, other: Lane}} Wait
 * @typedef {{summary: Summary, details: Detail[], stacks: Stacks, losses: Cell[], lanes: Lane[], flows: Flow[],
 *   waits: Wait[], samples: Sample[], counters: Point[]}} Trace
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

/** Indexes into those three lists. */
export const [RUNNING, RUNNABLE, ON_A_LOCK] = [0, 1, 2];
export const FAILED = 2;
export const SIGNAL = 2;

/** What a sample can weigh. */
export const WEIGHTS = ["cpu", "blocked", "memory"];

/** @param {string} json @returns {Trace} */
export function parseTrace(json) {
  /** @type {Written} */
  const written = JSON.parse(json);
  const { summary, details, stacks, counters } = written;
  /** @type {Lane[]} */
  const lanes = written.threads.map(({ label, ids: [pid, id], isJob, rows }, index) => {
    const [states, calls, marks] = rows.map(unpack);
    const born = Math.min(summary.end, ...[states, calls, marks].map((row) => row.at(0)?.start ?? Infinity));
    const died = Math.max(born, ...[states, calls, marks].map((row) => row.at(-1)?.end ?? 0));
    return { index, label, pid, id, isJob, states, calls, marks, samples: [], sleeps: [], times: timeByKind(states), born, died };
  });
  const flows = written.flows.map(([[from, woken], [to, polled]]) => ({ from: lanes[from], woken, to: lanes[to], polled }));
  const waits = written.waits.map(([waiter, other, start, end]) => ({ waiter: lanes[waiter], other: lanes[other], start, end }));
  addSleepsOfJobs(details, lanes);
  waits.push(...addStuckTasks(summary, details, lanes));
  const samples = placeSamples(written.samples, lanes);
  return { summary, details, stacks, losses: unpack(written.losses), lanes, flows, waits, samples, counters };
}

/** The thread that a span of a job is on. @param {Detail[]} details @param {Lane[]} threads @param {Cell} cell */
export function threadOf(details, threads, cell) {
  const tid = Number(/^on .*?\[(\d+)\](: .*)?$/s.exec(details[cell.detail][0])?.[1]);
  return threads.find((lane) => !lane.isJob && lane.id === tid && lane.born <= cell.end && lane.died >= cell.start);
}

/** A job that is on a thread may be asleep there, in a blocking call. @param {Detail[]} details @param {Lane[]} lanes */
function addSleepsOfJobs(details, lanes) {
  const SHORTEST = 1e6;
  const threads = lanes.filter(({ isJob }) => !isJob);
  /** @param {Cell} cell */
  const split = (cell) => {
    const states = (cell.count === 1 && lengthOf(cell) >= SHORTEST && threadOf(details, threads, cell)?.states) || [];
    const parts = [];
    let from = cell.start;
    for (let at = firstFrom(states, cell.start); states[at]?.start < cell.end; at++) {
      const [start, end] = [Math.max(states[at].start, from), Math.min(states[at].end, cell.end)];
      if (states[at].kind < ON_A_LOCK || states[at].count > 1 || end - start < SHORTEST / 2) continue;
      const detail = details.push([`${details[cell.detail][0]}: ${details[states[at].detail][0]}`, "", null]) - 1;
      parts.push({ ...cell, start: from, end: start }, { ...states[at], start, end, detail });
      from = end;
    }
    return [...parts, { ...cell, start: from }];
  };
  for (const lane of lanes.filter(({ isJob }) => isJob)) {
    lane.states = lane.states.flatMap(split);
    lane.times = timeByKind(lane.states);
  }
}

/**
 * Ends the lane of each deadlocked task with its wait. One that had no event gets its lane here.
 * @param {Summary} summary @param {Detail[]} details @param {Lane[]} lanes @returns {Wait[]}
 */
function addStuckTasks({ stuckTasks, start: first, end }, details, lanes) {
  const tasks = new Map(lanes.filter((lane) => lane.isJob).map((lane) => [`${lane.pid} ${lane.id}`, lane]));
  const stuck = stuckTasks.map(({ pid, id, label, since, on, others }) => {
    const known = tasks.get(`${pid} ${id}`);
    const start = Math.min(end, Math.max(first, since, known?.died ?? 0));
    const lane = known ?? { index: lanes.length, label, pid, id, isJob: true, states: [], calls: [], marks: [], samples: [], sleeps: [], times: [], born: start, died: end };
    lane.states.push({ start, end, kind: ON_A_LOCK, detail: details.push([on, "", null]) - 1, count: 1, times: null });
    lanes[lane.index] = Object.assign(lane, { times: timeByKind(lane.states), died: end });
    tasks.set(`${pid} ${id}`, lane);
    return { lane, start, others };
  });
  return stuck.flatMap(({ lane, start, others }) =>
    others.flatMap((id) => tasks.get(`${lane.pid} ${id}`) ?? []).map((other) => ({ waiter: lane, other, start, end })),
  );
}

/** @param {number[]} flat */
function unpack(flat) {
  /** @type {Cell[]} */
  const cells = [];
  for (let at = 0, end = 0; at < flat.length; ) {
    const start = end + flat[at++];
    end = start + flat[at++];
    const kind = flat[at++];
    const detail = flat[at++];
    const count = flat[at++];
    cells.push({ start, end, kind, detail, count, times: count > 1 ? flat.slice(at, (at += KINDS)) : null });
  }
  return cells;
}

/** Also gives each lane its own. @param {Written["samples"]} written @param {Lane[]} lanes @returns {Sample[]} */
function placeSamples(written, lanes) {
  const tasks = new Map(lanes.filter((lane) => lane.isJob).map((lane) => [`${lane.pid} ${lane.id}`, lane]));
  const samples = written.map(([lane, id, stack, weight, start, end, amount]) => {
    const thread = lanes[lane];
    const task = id === null ? null : (tasks.get(`${thread.pid} ${id}`) ?? null);
    return { thread, task, stack, weight, start, end, amount };
  });
  for (const sample of samples.sort((a, b) => a.end - b.end)) {
    if (WEIGHTS[sample.weight] === "blocked") sample.thread.sleeps.push(sample);
    if (WEIGHTS[sample.weight] !== "cpu") continue;
    sample.thread.samples.push(sample);
    sample.task?.samples.push(sample);
  }
  return samples;
}

/** Innermost first. @param {Stacks} stacks @param {?number} stack */
export function framesOf({ names, nodes }, stack) {
  /** @type {Frame[]} */
  const frames = [];
  for (let node = stack; node !== null; node = nodes[node][0]) frames.push(names[nodes[node][1]]);
  return frames;
}

/** @param {Span} span */
export const lengthOf = ({ start, end }) => end - start;
/** @param {Span} span */
export const middleOf = ({ start, end }) => (start + end) / 2;

/** @template T @param {T[]} items @param {(item: T) => number} figure */
export function largest(items, figure) {
  return items.reduce((best, item) => (best === undefined || figure(item) > figure(best) ? item : best), items.at(0));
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

/** The index of the first cell that ends at `time` or later. @param {Span[]} cells @param {number} time */
export function firstFrom(cells, time) {
  let [low, high] = [0, cells.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (cells[middle].end < time) low = middle + 1;
    else high = middle;
  }
  return low;
}
