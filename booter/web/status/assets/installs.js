// Who will be wiped and who waits for an install order, at the top of the page.

import { byId, el, show } from "./dom.js";
import { mark, prose, rackChip } from "./parts.js";
import { count } from "./words.js";

const MAX_RACKS_LISTED = 6;

const CARDS = {
  wipe: ["ordered", (nodes) => `${count(nodes, "node")} will be wiped at the next network boot`],
  arrivals: ["ordered", (_, racks) => `New machines will be wiped in ${count(racks, "rack")}`],
  wait: ["waiting", (nodes) => `${count(nodes, "node")} ${nodes === 1 ? "waits" : "wait"} for an install order`],
};

export const installNote = ({ prospect, text }) => el(`p.install-note.${CARDS[prospect][0]}`, prose(text));

function card(prospect, racks) {
  const [condition, title] = CARDS[prospect];
  const notes = racks.flatMap(({ rack, installs }) =>
    installs.filter((note) => note.prospect === prospect).map((note) => ({ rack, ...note })),
  );
  if (!notes.length) return null;
  const nodes = notes.reduce((total, note) => total + note.node_count, 0);
  const unlisted = notes.length - MAX_RACKS_LISTED;
  return el(
    `article.installs.${condition}`,
    { "data-key": prospect },
    el("h3", mark(condition), title(nodes, notes.length)),
    notes.slice(0, MAX_RACKS_LISTED).map(({ rack, text }) => el("p", rackChip(rack), " ", prose(text))),
    unlisted > 0 && el("p.quiet", `and ${count(unlisted, "more rack")}, each with its command below`),
  );
}

export function showInstalls({ racks }) {
  show(byId("installs"), Object.keys(CARDS).map((prospect) => card(prospect, racks)));
}
