import { Controls } from "./controls.js";
import { parseTrace } from "./data.js";
import { byId } from "./dom.js";
import { Flame } from "./flame.js";
import { showHeaps } from "./heap.js";
import { showSpaces } from "./memory.js";
import { showRequests } from "./requests.js";
import { showChanges, showFindings, showHeading, showHistograms } from "./summary.js";
import { showFutures, showLocks, showProcesses, showProfile, showSlowest } from "./tables.js";
import { showTime } from "./time.js";
import { Timeline } from "./timeline.js";
import { Viewer } from "./viewer.js";

const viewer = new Viewer(parseTrace(byId("data").textContent ?? ""));
for (const show of [showHeading, showChanges, showHeaps, showSpaces, showHistograms]) show(viewer.trace.summary);
for (const show of [showFindings, showTime, showRequests, showProfile, showSlowest, showFutures, showLocks, showProcesses]) show(viewer);
for (const Part of [Controls, Timeline, Flame]) new Part(viewer);
