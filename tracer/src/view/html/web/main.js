import { parseTrace } from "./data.js";
import { byId } from "./dom.js";
import { showSpaces } from "./memory.js";
import { showFindings, showFutures, showHeading, showHistograms, showLocks, showProfile } from "./summary.js";
import { Timeline } from "./timeline.js";

const trace = parseTrace(byId("data").textContent ?? "");
showHeading(trace.summary);
showFindings(trace.summary, (tids) => timeline.showOnly(tids));
showProfile(trace.summary);
showFutures(trace.summary);
showSpaces(trace.summary);
showLocks(trace.summary);
showHistograms(trace.summary);
const timeline = new Timeline(trace);
