// Latency by endpoint and by peer, and a waterfall of each endpoint's slowest requests.

import { lengthOf } from "./data.js";
import { byId, duration, el, fill, leftOut, link, moment, table } from "./dom.js";
import { colorOfStep, showLeg } from "./time.js";
/** @import { Endpoint, SlowRequest } from "./data.js" */
/** @import { Viewer } from "./viewer.js" */

const LATENCY_HEADS = [">count", ">errors", ">open", ">p50", ">p99", ">longest"];

/** A step is left out if it has under a thousandth of the request. @param {Viewer} viewer @param {SlowRequest} request */
function waterfall(viewer, request) {
  const whole = lengthOf(request) || 1;
  const rows = request.legs.filter((leg) => lengthOf(leg) >= whole / 1000).map((leg) => {
    const bar = el("div.count");
    bar.style.marginLeft = `${(100 * (leg.start - request.start)) / whole}%`;
    bar.style.width = `max(1px, ${(100 * lengthOf(leg)) / whole}%)`;
    bar.style.background = `var(--${colorOfStep(leg.step)})`;
    return [link(leg.step.text, () => showLeg(viewer, leg)), duration(lengthOf(leg)), el("div.waterfall", bar)];
  });
  return el("div", el("p.faint", `${duration(whole)}, from ${moment(request.start, 3)}`), table(["", ">", ""], rows));
}

/** @param {Viewer} viewer @param {Endpoint} endpoint */
function explainEndpoint(viewer, { name, steps, slowest }) {
  const falls = slowest.map((request) => waterfall(viewer, request));
  fill(byId("request"), el("h3", name), table(["request", ">time", ">share", "step"], steps), el("h3", "Its slowest requests"), ...falls);
}

/** @param {Viewer} viewer */
export function showRequests(viewer) {
  const { notes, endpoints, peers } = viewer.trace.summary.requests;
  byId("requests").hidden = endpoints.rows.length + peers.rows.length === 0;
  byId("request").hidden = endpoints.rows.length === 0;
  const rows = endpoints.rows.map((it) => [...it.cells.slice(0, -1), link(it.cells[it.cells.length - 1], () => explainEndpoint(viewer, it))]);
  fill(byId("endpoints"), ...notes.map((note) => el("p", note)), rows.length > 0 && el("div.card", table([...LATENCY_HEADS, "endpoint"], rows)), leftOut(endpoints.leftOut, "endpoint"));
  fill(byId("peers"), peers.rows.length > 0 && el("div.card", table([...LATENCY_HEADS, "peer"], peers.rows.flat())), leftOut(peers.leftOut, "peer"));
  if (rows.length > 0) explainEndpoint(viewer, endpoints.rows[0]);
}
