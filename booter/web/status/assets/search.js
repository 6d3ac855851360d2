// The search field and its results.

import { Refused, ask, oneAtATime } from "./daemon.js";
import { byId, el, show } from "./dom.js";
import { badge, prose, rackChip } from "./parts.js";
import { go, nodeLink, place } from "./place.js";
import { count, nodeName, rackName } from "./words.js";

const TYPING_MS = 150;

const field = byId("query");
const results = byId("results");
let opensFirst = false;

const resultRow = (tile) =>
  el(
    "a.result",
    { href: nodeLink(tile), "data-key": tile.mac ?? tile.name },
    el("b", nodeName(tile)),
    el("code", tile.name && tile.mac),
    el("code", tile.ip),
    el("span", rackName(tile.rack)),
    badge(tile),
  );

function resultsOf(query, { nodes, node_count: total, racks }) {
  const note = total > nodes.length && el("span.quiet", `the first ${nodes.length}; type more to narrow them`);
  return [
    el("div.card-head", el("h2", { role: "status" }, `${count(total, "node")} for “${query}”`), note),
    nodes.map(resultRow),
    racks.length > 0 && el("p.chips", racks.map(rackChip)),
    !total && !racks.length &&
      el("p.empty", "A machine that is not here has sent no request that arrived. Check its boot order, its cable and its switch's relay."),
  ];
}

export const refreshSearch = oneAtATime(async () => {
  const query = place("q").trim();
  if (!query) return void (results.hidden = true);
  let content;
  try {
    content = resultsOf(query, await ask("search", { q: query }));
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    content = el("p.empty", prose(error.message));
  }
  if (query !== place("q").trim()) return;
  show(results, content);
  results.hidden = false;
  if (opensFirst) {
    opensFirst = false;
    results.querySelector("a")?.click();
  }
});

export function showQuery() {
  if (field.value !== place("q")) field.value = place("q");
  refreshSearch();
}

export function startSearch() {
  let timer;
  const submit = () => {
    clearTimeout(timer);
    go({ q: field.value }, { replace: true });
    if (field.value) scrollTo(0, 0);
  };
  field.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(submit, TYPING_MS);
  });
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter") {
      opensFirst = field.value.trim() !== "";
      submit();
    } else if (event.key === "ArrowDown" && !results.hidden) {
      event.preventDefault();
      results.querySelector("a")?.focus();
    }
  });
  results.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const stops = [field, ...results.querySelectorAll("a")];
    stops[stops.indexOf(event.target) + step]?.focus();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === field || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    field.focus();
    field.select();
  });
}
