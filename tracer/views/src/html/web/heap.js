// Who holds the memory of each heap.

import { byId, el, fill, leftOut } from "./dom.js";
import { tableCard } from "./tables.js";
/** @import { Summary } from "./data.js" */

const FIRST_OWNERS = 6;
const FIRST_ARENAS = 3;

/** @param {Summary} summary */
export function showHeaps({ heaps }) {
  byId("heap").hidden = heaps.rows.length === 0;
  const parts = heaps.rows.flatMap(({ pid, summary, owners, arenas }) => [
    el("p", `Process ${pid}. ${summary}`),
    tableCard([">live", ">blocks", ">a second", "owner"], owners, FIRST_OWNERS),
    tableCard([">resident", ">live", ">free", "arena"], arenas, FIRST_ARENAS),
  ]);
  fill(byId("heaps"), ...parts, leftOut(heaps.leftOut, "smaller heap"));
}
