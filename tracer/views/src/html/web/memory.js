// Each process's address space: its totals by role, and a map of its regions.

import { byId, counted, duration, el, fill, hideTip, leftOut, showTip, size, table } from "./dom.js";
/** @import { ByRole, Region, Space, Summary } from "./data.js" */

/** A hole this wide ends one part of the map. */
const HOLE = 2 ** 32;

/** @param {string} tag @param {string} role @param {string[]} tip */
function tinted(tag, role, ...tip) {
  const element = el(tag);
  element.dataset.role = role;
  element.onpointermove = element.onpointerdown = (event) => showTip(event, ...tip.map((line, at) => el(at ? "div" : "h3", line)));
  element.onpointerleave = (event) => event.pointerType === "mouse" && hideTip();
  return element;
}

/** @param {string} title @param {string[]} roles @param {ByRole} bytes @param {number} total */
function bar(title, roles, bytes, total) {
  const parts = roles.filter((role) => bytes[role]).map((role) => {
    const part = tinted("i", role, role, size(bytes[role]));
    part.style.width = `${(100 * bytes[role]) / total}%`;
    return part;
  });
  return el("div", `${title}: ${size(total)}`, el("div.bar", ...parts));
}

/** @param {Region[]} regions */
function regionMap(regions) {
  let reach = -Infinity;
  const tiles = regions.toSorted((a, b) => Number(a[0]) - Number(b[0])).flatMap(([start, bytes, role, name, isMapped, uses]) => {
    const facts = [`${role}, ${size(bytes)} at ${start}`, uses > 1 && `used at least ${uses} times`, !isMapped && "gone by the end"];
    const tile = tinted(isMapped ? "i" : "i.gone", role, name, facts.filter(Boolean).join("; "));
    const growth = regions.length > 400 ? 1 : 4;
    tile.style.width = `${Math.round(growth * (2 + Math.log2(Math.max(1, bytes / 4096))))}px`;
    const followsHole = Number(start) - reach > HOLE;
    reach = Math.max(reach, Number(start) + bytes);
    return followsHole ? [el("span", start), tile] : [tile];
  });
  return el("div.map", ...tiles);
}

/** @param {ByRole} bytes */
const totalOf = (bytes) => Object.values(bytes).reduce((sum, part) => sum + part, 0);

/** @param {Space} space @param {number} index */
function spaceCard({ name, totals, lasting, peak: lastingPeak, fullest, regions }, index) {
  const { end_by_role: end, resident, per_thread: cost } = totals;
  const peak = lastingPeak ?? totals.by_role;
  /** @type {[title: string, ?ByRole][]} */
  const columns = [["at the peak", peak], ["at the end", end], ["resident", resident?.by_role ?? null]];
  if (fullest && fullest[0] > 1) columns.unshift([`with ${counted(fullest[0], "thread")}`, fullest[1]]);
  // The table is the map's legend too.
  const used = new Set([...columns.flatMap(([, bytes]) => Object.keys(bytes ?? {})), ...regions.rows.map(([, , role]) => role)]);
  const roles = [...used].sort((a, b) => (peak[b] ?? 0) - (peak[a] ?? 0));
  const rows = roles.map((role) => [el("span", tinted("i.swatch", role), role), ...columns.map(([, bytes]) => (bytes ? size(bytes[role] ?? 0) : "unknown"))]);
  const isBrieflyMore = totals.peak_bytes > totalOf(peak) * 1.01;
  const pictures = el(
    "div",
    bar("Address space at its peak", roles, peak, totalOf(peak)),
    isBrieflyMore && el("p.faint", `For less than ${duration(2 * lasting)} it reached ${size(totals.peak_bytes)}.`),
    resident ? bar("Resident, in the largest sample", roles, resident.by_role, resident.bytes) : el("p.faint", "Resident memory was not sampled."),
    cost && el("p", `A thread takes ${size(cost.bytes)} of address space`, cost.resident_bytes === null ? "." : `, of which ${size(cost.resident_bytes)} is resident.`),
    el("p.faint", "Regions in order of address. Width follows the logarithm of size; pale ones were gone by the end."),
    regionMap(regions.rows),
    leftOut(regions.leftOut, "region"),
  );
  const card = el(
    "details.card",
    el("summary", el("b", name), ` peaked at ${size(totalOf(peak))}`),
    !totals.complete && el("p", "Part of this address space was not seen, so the figures may be too low."),
    el("div.space", table(["role", ...columns.map(([title]) => `>${title}`)], rows), pictures),
  );
  card.toggleAttribute("open", index === 0);
  return card;
}

/** @param {Summary} summary */
export function showSpaces({ spaces }) {
  const none = !spaces.rows.length && el("p.faint", "No process was seen.");
  fill(byId("spaces"), none, ...spaces.rows.map(spaceCard), leftOut(spaces.leftOut, "smaller process"));
}
