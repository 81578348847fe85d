// The account of time: the answers, the critical path, the awaits and the phases.

import { largest, lengthOf, middleOf } from "./data.js";
import { byId, duration, el, fill, grouped, leftOut, link, moment, prose } from "./dom.js";
import { tableCard } from "./tables.js";
/** @import { Lane, Leg, Step } from "./data.js" */
/** @import { Drawing } from "./draw.js" */
/** @import { Viewer } from "./viewer.js" */

export const PATH_HEIGHT = 22;
const FIRST_STEPS = 5;
/** The colour of a step, where it is not that of a sleep. @type {Record<string, string>} */
const STEP_COLORS = { cpu: "running", kernel: "running", queued: "runnable", lock: "lock", semaphore: "lock", "file-lock": "lock", unknown: "line" };

/** @param {Step} step */
export const colorOfStep = ({ doing }) => STEP_COLORS[doing] ?? "blocked";

/** @param {Lane} lane @param {Leg} leg */
const isOn = (lane, { id, taskOf, start }) => lane.id === id && lane.died >= start && (taskOf === null ? !lane.isJob : lane.isJob && lane.pid === taskOf);

/** @param {Viewer} viewer @param {Leg} leg */
export function showLeg(viewer, leg) {
  const lanes = viewer.trace.lanes.filter((lane) => isOn(lane, leg)).slice(0, 1);
  viewer.jump(lanes, leg, lanes.length ? { lane: lanes[0].index, time: middleOf(leg) } : null);
}

/** @param {Viewer} viewer */
export function showTime(viewer) {
  const { answers, time, start, end } = viewer.trace.summary;
  const steps = time.path.rows.map(({ text, time: spent }) => {
    const leg = largest(time.legs.filter(({ step }) => step.text === text), lengthOf);
    return [duration(spent), `${((100 * spent) / (end - start || 1)).toFixed(1)}%`, leg ? link(text, () => showLeg(viewer, leg)) : text];
  });
  const awaits = time.awaits.rows.map(({ step, tasks, future }) => [duration(step.time), grouped(tasks), step.text, future ?? "-"]);
  const phases = time.phases.map((phase) => [link(moment(phase.start, 3), () => viewer.jump([], phase, null)), duration(lengthOf(phase)), phase.cpus.toFixed(1), phase.step.text]);
  fill(byId("answers"), el("ul", ...answers.map((answer) => el("li", ...prose(answer)))));
  fill(
    byId("account"),
    tableCard([">time", ">of the run", "step"], steps, FIRST_STEPS),
    leftOut(time.path.leftOut, "smaller step"),
    tableCard([">suspended", ">tasks", "await", "future"], awaits, FIRST_STEPS),
    leftOut(time.awaits.leftOut, "briefer await"),
    phases.length > 1 && tableCard(["phase from", ">for", ">CPUs in use", "above all"], phases),
  );
}

/** The path as a row of its own, above the lanes. @param {Drawing} drawing @param {Leg[]} legs @param {number} top */
export function drawPath(drawing, legs, top) {
  const { left } = drawing.view;
  drawing.write("critical path", "text", 6, top + PATH_HEIGHT / 2, left - 12);
  for (const { start, end, step } of legs) {
    const [from, to] = [drawing.x(start), drawing.x(end)];
    drawing.box(colorOfStep(step), left + from, top + 3, Math.max(0, to - from - (to - from > 6 ? 1 : 0)), PATH_HEIGHT - 6);
    if (to - from > 36) drawing.write(step.text, "text", left + from + 4, top + PATH_HEIGHT / 2, to - from - 8, 10);
  }
}

/** Underlines the lanes that the path passes through. @param {Drawing} drawing @param {Leg[]} legs @param {Lane[]} lanes */
export function drawPathOnLanes(drawing, legs, lanes) {
  const { left, height, scroll, pitch } = drawing.view;
  for (let index = Math.floor(scroll / pitch); index < lanes.length && drawing.top(index) <= height; index++) {
    for (const { start, end } of legs.filter((leg) => isOn(lanes[index], leg))) {
      drawing.box("link", left + drawing.x(start), drawing.top(index) + pitch - 2, drawing.x(end) - drawing.x(start), 2);
    }
  }
}
