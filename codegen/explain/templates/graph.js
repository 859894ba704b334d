// The graph: a row for each node, grouped by kernel. Names wrap, so edges are drawn once the rows have places.

const onnxNodes = model.map(([name, op, results]) => ({ name: texts[name], op: texts[op], results: linesOf(results) }));
const graphs = builds.map((build) =>
  build.rows.map((row) => {
    const [kind, op, name, type, detail] = linesOf(row.slice(0, 5));
    const [call, lane, sources, isOutput, origin] = row.slice(5);
    return { kind, op, name, type, detail, call, lane, sources, isOutput, origin: onnxNodes[origin] };
  }),
);
const LANES = { margin: 24, most: 55, pitch: 11 }; // pixels: left of them, for all, and for one
const graphPanes = all("nav .target");
const badge = (className, text) => element("span", `badge ${className}`, text);

// The call that computes a row, or else the next: a loop's first, or the first that reads an input.
function callOf(build, row) {
  const rows = graphs[build];
  return (rows.slice(rows.indexOf(row)).find((each) => each.call !== null) ?? rows.findLast((each) => each.call !== null))?.call;
}

function rowElement(row) {
  const node = row.origin?.name ?? "";
  const name = row.name.startsWith(node) && node ? [...breakable(node), element("i", "", row.name.slice(node.length))] : breakable(row.name);
  const isFaulty = fault?.nodes.includes(row.name);
  row.element = element(
    "div",
    `row ${row.kind}${isFaulty ? " faulty" : ""}`,
    element("b", "", row.op),
    element("span", row.name.length > 16 ? "name long" : "name", ...name),
    row.isOutput > 0 && badge("out", "out"),
    row.kind === "fixed" && badge("", "at build time"),
    isFaulty && badge("bad", "wrong"),
    blindNodes.includes(row.name) && badge("unsure", "blind spot"),
    element("span", "type", row.type),
    !row.name.startsWith(node) && element("span", "name long origin", "node ", ...breakable(node)),
  );
  row.element.title = row.detail;
  return row.element;
}

function groupElement(build, at) {
  if (at === null) return element("div", "loose");
  const call = builds[build].calls[at];
  const head = element("button", "head", element("span", "", `kernel ${at + 1}`));
  head.append(element("span", "when", call.isCheck ? "checks indices" : texts[call.when]));
  if (fault?.build === build && fault.call === at && !fault.nodes.length) head.append(badge("bad", "wrong"));
  if (call.time) {
    const filled = element("i");
    filled.style.width = `${(100 * call.part) / (Math.max(...builds[build].calls.map((each) => each.part)) || 1)}%`;
    head.append(element("span", "bar", filled), element("span", "taken", call.time));
  }
  const group = element("div", texts[call.when] ? "group nested" : "group", head);
  group.dataset.call = at;
  return group;
}

function fillGraph(build) {
  const [rows, graph] = [graphs[build], element("div", "graph")];
  const widest = rows.reduce((most, row) => Math.max(most, row.lane), 0);
  const pitch = Math.min(LANES.pitch, LANES.most / Math.max(widest, 1));
  graph.style.setProperty("--gutter", `${LANES.margin + pitch * widest + 4}px`);
  rows.forEach((row, at) => {
    if (!at || row.call !== rows[at - 1].call) graph.append(groupElement(build, row.call));
    graph.lastChild.append(rowElement(row));
    row.x = LANES.margin + pitch * row.lane;
  });
  const picture = graph.appendChild(shape("svg", { "aria-hidden": true }));
  graphPanes[build].append(graph);
  new ResizeObserver(() => graph.offsetHeight && drawEdges(rows, picture)).observe(graph);
}

function drawEdges(rows, picture) {
  const heights = rows.map((row) => row.element.offsetTop + 11);
  const edges = rows.flatMap((row, at) =>
    row.sources.map((source) => {
      const across = row.x - rows[source].x;
      const d = `M${rows[source].x} ${heights[source]}V${heights[at] - 22}c0 11 ${across} 11 ${across} 22`;
      return shape("path", { d, "data-from": rows[source].call, "data-to": row.call });
    }),
  );
  const dots = rows.map((row, at) => shape("circle", { class: row.kind, cx: row.x, cy: heights[at], r: 3.5, "data-to": row.call }));
  picture.replaceChildren(...edges, ...dots);
  showGraph();
}

// `found` is the row that a search or a link has led to, if any.
let found = null;

function showGraph() {
  graphPanes.forEach((pane, at) => (pane.hidden = at !== state.build));
  const pane = graphPanes[state.build];
  if (!pane.querySelector(".graph")) fillGraph(state.build);
  const hadFocus = document.activeElement.matches("nav .head");
  for (const group of all(".group", pane)) {
    const isChosen = Number(group.dataset.call) === state.call;
    group.classList.toggle("chosen", isChosen);
    group.firstChild.setAttribute("aria-current", isChosen);
    group.firstChild.tabIndex = isChosen ? 0 : -1;
    if (isChosen && hadFocus) group.firstChild.focus({ preventScroll: true });
  }
  for (const mark of all("svg > *", pane)) {
    mark.classList.toggle("chosen", [mark.dataset.from, mark.dataset.to].includes(String(state.call)));
  }
  for (const row of graphs[state.build]) row.element.classList.toggle("found", row === found);
  for (const each of all(".group.chosen, .row.found", pane)) each.scrollIntoView({ block: "nearest" });
}
