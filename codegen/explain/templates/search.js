// Search by an ONNX node's name, by a tensor's, or by an op. Every word must match.

const MAX_HITS = 40;
let hits = [];
let activeHit = 0;

// The rows of the graph, and then the model's nodes that have none.
function searchable(build) {
  const owners = new Set(graphs[build].map((row) => row.origin));
  const gone = onnxNodes.filter((node) => !owners.has(node));
  const last = new Map(graphs[build].map((row) => [`${row.name} ${row.call}`, row]));
  return [...last.values(), ...gone.map((origin) => ({ op: origin.op, name: origin.results[0] ?? "", detail: "", origin }))];
}

// 0 for a whole name or op, 1 for a part of one, 2 for an operand, and 3 for no match.
function rankOf(row, query) {
  const own = [row.name, row.op, row.origin?.name, row.origin?.op, ...(row.origin?.results ?? [])].map((x) => x?.toLowerCase());
  const has = (fields) => query.split(/\s+/).every((word) => fields.some((field) => field?.includes(word)));
  return own.includes(query) ? 0 : has(own) ? 1 : has([...own, row.detail.toLowerCase()]) ? 2 : 3;
}

function hitElement(row, at) {
  const call = row.kind ? callOf(state.build, row) : undefined;
  const place = call === undefined ? "no code" : `kernel ${call + 1}`;
  const isOwnResult = row.origin?.results.includes(row.name);
  const title = (isOwnResult && row.origin.name) || row.name;
  const note = !row.kind ? "worked out when the model was loaded, or not needed" : row.detail;
  const parts = [element("b", "", row.op), element("code", "", ...breakable(title)), element("span", "place", place)];
  const item = element("li", "", ...parts, element("small", "", note));
  Object.assign(item, { id: `hit-${at}`, role: "option", ariaDisabled: call === undefined, onclick: () => takeHit(at) });
  return item;
}

function search() {
  const query = one("search").value.trim().toLowerCase();
  const ranked = query ? searchable(state.build).map((row) => [rankOf(row, query), row]) : [];
  // Of the ops that one ONNX node became, the one that gives its result comes first.
  const order = ([rank, row]) => 4 * rank + (row.kind ? 0 : 2) + (row.origin && !row.origin.results.includes(row.name) ? 1 : 0);
  const matches = ranked.filter(([rank]) => rank < 3).sort((a, b) => order(a) - order(b));
  hits = matches.slice(0, MAX_HITS).map(([, row]) => row);
  one("hits").replaceChildren(...hits.map(hitElement));
  const more = matches.length > MAX_HITS ? `The first ${MAX_HITS} of ${matches.length}. Add a word to narrow them.` : "";
  one("hit-count").textContent = matches.length ? more || counted(matches.length, "result") : "No node, tensor or op matches.";
  showHits(Boolean(query));
  moveToHit(0);
}

function showHits(isOpen) {
  one("found").hidden = !isOpen;
  one("search").ariaExpanded = isOpen;
}

function moveToHit(at) {
  activeHit = (at + hits.length) % (hits.length || 1);
  all("#hits li").forEach((item, place) => (item.ariaSelected = place === activeHit));
  one("search").setAttribute("aria-activedescendant", hits.length ? `hit-${activeHit}` : "");
  one(`hit-${activeHit}`)?.scrollIntoView({ block: "nearest" });
}

function takeHit(at) {
  const call = hits[at]?.kind && callOf(state.build, hits[at]);
  if (call === undefined) return;
  one("search").blur();
  toCall(call, hits[at]);
}

one("search").addEventListener("input", search);
one("search").addEventListener("focus", search);
one("search").addEventListener("blur", () => showHits(false));
one("found").addEventListener("mousedown", (event) => event.preventDefault()); // the box keeps the focus
one("search").addEventListener("keydown", (event) => {
  const action = {
    ArrowDown: () => moveToHit(activeHit + 1),
    ArrowUp: () => moveToHit(activeHit - 1),
    Enter: () => takeHit(activeHit),
    Escape: () => one("search").blur(),
  }[event.key];
  if (!action || event.isComposing) return;
  event.preventDefault();
  action();
});
