// A node's steps, the newest first.

import { el } from "./dom.js";
import { prose } from "./parts.js";

const EVENTS = {
  offer: "Offered an address",
  ack: "Leased its address",
  nak: "Refused with a NAK",
  refused: "Refused",
  "left-to-peer": "Chose another head",
  done: "Called its done URL",
};
const OUTCOMES = { sent: "Fetched", sending: "Is fetching", denied: "Was denied", failed: "Failed to fetch" };

function title({ event, wanted }) {
  const [, transport, outcome] = /^(tftp|http)-(.*)/.exec(event) ?? [];
  if (!transport) return EVENTS[event] ?? event[0].toUpperCase() + event.slice(1);
  return `${OUTCOMES[outcome] ?? "Asked for"} ${wanted ? `its ${wanted}` : "a file"} by ${transport.toUpperCase()}`;
}

function stepItem(step, isNewDay) {
  const time = new Date(step.at * 1000).toISOString();
  const facts = [
    step.reason,
    step.peer,
    step.asked && step.ip,
    step.client && `from ${step.client}`,
    step.client_name && `calls itself ${step.client_name}`,
    step.relay && `via ${step.relay}`,
    step.file ?? step.hostname ?? step.platform,
  ];
  const level = step.reason ? "refused" : step.message ? "stalled" : step.stage ? "done" : "unheard";
  return [
    isNewDay && el("li.day", `${time.slice(0, 10)}, UTC`),
    el(
      `li.step.${level}`,
      el("time", { datetime: time }, time.slice(11, 19)),
      el(
        "div",
        el("b", title(step)),
        step.count > 1 && el("span.chip", `${step.count} times`),
        step.head && el("span.chip", `seen by head ${step.head}`),
        el("p.quiet", facts.filter(Boolean).join(" · ")),
        step.message && el("p", prose(step.message)),
      ),
    ),
  ];
}

export function timeline(steps) {
  if (!steps.length) return el("p.quiet", "Nothing is on record.");
  const newest = [...steps].reverse();
  const day = (step) => step && Math.floor(step.at / 86400);
  return el("ol.timeline", newest.map((step, index) => stepItem(step, day(step) !== day(newest[index - 1]))));
}
