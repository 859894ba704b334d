// What is selected, how it is shown, and the keys. The address keeps the selection: #target/kernel/view/step.

const one = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const { builds, texts } = JSON.parse(one("data").textContent);
const VIEWS = ["steps", "stages", "code", "results"];
const clamp = (value, count) => Math.max(0, Math.min(value || 0, count - 1));
const linesOf = (numbers) => numbers.map((number) => texts[number]);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

const state = { build: 0, call: 0, view: "steps", step: 0 };
let drawnKernel = null;
let drawnTile = null;
let player = null;

function select(change) {
  Object.assign(state, change);
  const build = builds[state.build];
  state.call = clamp(state.call, build.calls.length);
  const call = build.calls[state.call];
  const code = call && build.codes[call.code];
  state.step = clamp(state.step, code?.steps.length ?? 1);
  if (!call) state.view = "results";

  for (const view of VIEWS) {
    one(view).hidden = view !== state.view;
    one(`tab-${view}`).setAttribute("aria-selected", view === state.view);
    one(`tab-${view}`).disabled = !call && view !== "results";
  }
  one("of-kernel").hidden = state.view === "results";
  one("of-program").hidden = state.view !== "results";
  if (drawnKernel !== (call ?? build)) {
    drawnKernel = call ?? build;
    showGraph();
    if (call) showKernel(build, call, code);
  }
  if (state.view === "steps") showStep(code);
  if (state.view === "stages") showStages(code);
  if (state.view === "code") showCode(call);
}

function showGraph() {
  all("[data-build]").forEach((button, at) => button.setAttribute("aria-pressed", at === state.build));
  all("nav .target").forEach((graph, at) => (graph.hidden = at !== state.build));
  const graph = all("nav .target")[state.build];
  const hadFocus = document.activeElement.matches("nav .head");
  for (const group of all(".group", graph)) {
    const isChosen = Number(group.dataset.call) === state.call;
    const head = group.querySelector(".head");
    group.classList.toggle("chosen", isChosen);
    head.setAttribute("aria-current", isChosen);
    head.tabIndex = isChosen ? 0 : -1;
    if (isChosen) group.scrollIntoView({ block: "nearest" });
    if (isChosen && hadFocus) head.focus({ preventScroll: true });
  }
  for (const mark of all("svg > *", graph)) {
    mark.classList.toggle("chosen", [mark.dataset.from, mark.dataset.to].includes(String(state.call)));
  }
}

function showKernel(build, call, code) {
  const first = build.calls.findIndex((each) => each.code === call.code);
  const calls = build.calls.filter((each) => each.code === call.code).length;
  const shared = first === state.call ? `one of ${calls} calls of this code` : `calls the code of kernel ${first + 1}`;
  const facts = [`${build.language} kernel ${state.call + 1} of ${build.calls.length}`];
  facts.push([...new Set(call.ops)].join(", ") || "a copy", calls > 1 && shared, call.when, call.time);
  one("kernel").textContent = call.name;
  one("facts").replaceChildren(...facts.filter(Boolean).map((fact) => element("span", "", fact)));

  const headings = { lowering: "Lowering", directive: "Directives", pass: "Passes" };
  const items = code.steps.map((step, at) => {
    const button = element("button", "", element("b", "", step.name), element("span", "", texts[step.brief]));
    button.title = texts[step.call];
    button.onclick = () => select({ step: at });
    const item = element("li", "", button);
    if (step.kind !== code.steps[at - 1]?.kind) item.prepend(element("h4", "", headings[step.kind]));
    return item;
  });
  one("step-list").replaceChildren(...items);
  one("idle").textContent = code.idle.length ? `Changed nothing here: ${code.idle.join(", ")}.` : "";
}

function showStep(code) {
  const step = code.steps[state.step];
  const hadFocus = one("step-list").contains(document.activeElement);
  all("#step-list button").forEach((button, at) => {
    button.setAttribute("aria-current", at === state.step && "step");
    button.tabIndex = at === state.step ? 0 : -1;
    if (at === state.step) button.parentElement.scrollIntoView({ block: "nearest" });
    if (at === state.step && hadFocus) button.focus();
  });
  const isSame = step.kind !== "lowering" && !step.changes.trim();
  const about = texts[step.about] + (isSame ? " The loops read as before." : "");
  one("step-title").textContent = texts[step.call];
  one("step-about").replaceChildren(...about.split("`").map((x, at) => (at % 2 ? element("code", "", x) : x)));
  one("step-count").textContent = `${state.step + 1} of ${code.steps.length}`;
  one("previous").setAttribute("aria-disabled", state.step === 0);
  one("next").setAttribute("aria-disabled", state.step === code.steps.length - 1);
  showTile(step.tile);

  const diff = one("diff");
  diff.replaceChildren(...listingRows(linesOf(step.lines), step.changes));
  const changed = diff.querySelector(diff.matches(".only-new") ? ".added" : ".added, .removed")?.offsetTop ?? 0;
  diff.scrollTop = changed < diff.clientHeight / 2 ? 0 : changed - 60;
}

function showTile(tile) {
  clearInterval(player);
  drawnTile = tile && drawTile(tile);
  one("tile").hidden = !tile;
  if (!tile) return;
  const [down, across] = tile.axes;
  const corner = tile.shape.map((_, axis) => ({ [down]: `:${drawnTile.rows}`, [across]: `:${tile.columns}` })[axis] ?? 0);
  const has = (word) => tile.loops.some(([, , kind]) => kind.startsWith(word));
  const inOneThread = has("tensorized") ? "tile of one instruction" : has("vector") && "vector";
  const atOnce = has("thread") ? "block of threads" : inOneThread;
  one("tile-tensor").textContent = `${texts[tile.tensor]}[${corner.join(", ")}]`;
  one("tile-picture").replaceChildren(drawnTile.picture);
  one("tile-about").replaceChildren(
    `${tile.written ? "Computed" : "Read"} from dark to light${atOnce ? `, a ${atOnce} at a time` : ""}.`,
    tile.mark ? ` Outlined: ${tile.mark}.` : "",
  );
  const loops = tile.loops.map(([name, extent, kind, role]) => {
    const traits = [kind !== "serial" && kind, role !== "spatial" && role].filter(Boolean);
    return element("li", role, element("b", "", name), ` ${extent}`, ...traits.map((x) => element("i", "", x)));
  });
  one("tile-loops").replaceChildren(...loops);
}

function play() {
  if (!drawnTile || state.view !== "steps") return;
  const { count, showUpTo } = drawnTile;
  const [start, duration] = [performance.now(), Math.min(250 * count, 6000)];
  clearInterval(player);
  showUpTo(0);
  player = setInterval(() => {
    const turn = ((performance.now() - start) / duration) * count;
    showUpTo(turn);
    if (turn >= count) clearInterval(player);
  }, 30);
}

function showStages(code) {
  const cards = code.stages.map((stage) => {
    const title = element("h3", "", element("code", "", stage.name), element("span", "", `${stage.kind} · ${stage.fate}`));
    const lines = [...(stage.node ? [`# ${stage.node}`] : []), ...linesOf(stage.lines)];
    return element("article", "card", title, element("div", "listing", ...listingRows(lines)));
  });
  one("stages").replaceChildren(...cards);
}

function showCode(call) {
  const columns = builds.map((build, at) => {
    const calls = at === state.build ? [call] : call.others.map((other) => build.calls[other]);
    const codes = [...new Set(calls.map((each) => build.codes[each.code]))];
    const lines = codes.flatMap((code, place) => [...(place ? [""] : []), ...linesOf(code.text)]);
    const listing = element("div", "listing", ...listingRows(lines));
    const size = `${counted(codes.length, "kernel")} · ${counted(lines.length, "line")}`;
    listing.tabIndex = 0;
    return element("article", "card", element("h3", "", build.language, element("span", "", size)), listing);
  });
  one("code").replaceChildren(...(builds[0].onCpu ? columns : columns.reverse()));
}

function switchTo(build) {
  const others = builds[state.build].calls[state.call]?.others;
  if (build !== state.build) select({ build, call: others?.[0], step: 0 });
}

function toggleTheme() {
  const root = document.documentElement;
  const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  root.dataset.theme = isDark ? "light" : "dark";
}

function toggleRemoved() {
  one("removed").setAttribute("aria-pressed", !one("diff").classList.toggle("only-new"));
}

const toCall = (call) => select({ call, step: 0, view: state.view === "results" ? "steps" : state.view });
const toStep = (step) => select({ step, view: "steps" });
const KEYS = {
  ArrowLeft: () => toStep(state.step - 1),
  ArrowRight: () => toStep(state.step + 1),
  Home: () => toStep(0),
  End: () => toStep(Infinity),
  k: () => toCall(state.call - 1),
  j: () => toCall(state.call + 1),
  t: () => switchTo((state.build + 1) % builds.length),
  r: toggleRemoved,
  p: play,
  g: () => document.body.classList.toggle("wide"),
  d: toggleTheme,
  "?": () => one("keys").showModal(),
  ...Object.fromEntries(VIEWS.map((view, at) => [at + 1, () => select({ view })])),
};

// In the two lists, up and down move the selection. Outside the steps, the other moving keys scroll.
function actionOf({ key, target }) {
  const way = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (way && target.closest("nav")) return () => toCall(state.call + way);
  if (way && target.closest("#step-list")) return () => toStep(state.step + way);
  return key.length === 1 || state.view === "steps" ? KEYS[key] : null;
}

document.addEventListener("keydown", (event) => {
  const action = actionOf(event);
  if (!action || event.altKey || event.ctrlKey || event.metaKey || one("keys").open) return;
  event.preventDefault();
  action();
});

function onClick(selector, act) {
  for (const each of all(selector)) each.addEventListener("click", () => act(each.dataset));
}

const onCpu = builds.findIndex((build) => build.onCpu);
onClick("[data-open]", ({ open }) => select({ view: open }));
onClick("[data-build]", ({ build }) => switchTo(Number(build)));
onClick("[data-call]", ({ call }) => toCall(Number(call)));
onClick("[data-kernel]", ({ kernel }) => select({ build: onCpu, call: Number(kernel), view: "steps", step: 0 }));
onClick("#previous", KEYS.ArrowLeft);
onClick("#next", KEYS.ArrowRight);
onClick("#removed", toggleRemoved);
onClick("#play", play);
onClick("#theme", toggleTheme);
onClick("#help", KEYS["?"]);

function followAddress() {
  const [target, call, view, step] = location.hash.slice(1).split("/");
  const failed = document.querySelector(".verdict:is(.wrong, .crashed, .timeout)");
  const build = Math.max(builds.findIndex((each) => each.target === target), 0);
  select({
    build,
    call: call ? parseInt(call) - 1 : builds[build].calls.findIndex((each) => !each.isCheck),
    view: VIEWS.includes(view) ? view : failed ? "results" : "steps",
    step: parseInt(step),
  });
}

// Not at each step, as browsers limit how often the address may change, and a key may be held down.
function keepAddress() {
  history.replaceState(null, "", `#${builds[state.build].target}/${state.call + 1}/${state.view}/${state.step}`);
}

addEventListener("keyup", keepAddress);
addEventListener("click", keepAddress);
addEventListener("hashchange", followAddress);
followAddress();
