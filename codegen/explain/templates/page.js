// Moving the selection, what stands above each view, and the address.

const clamp = (value, count) => Math.max(0, Math.min(value || 0, count - 1));
let drawnKernel = null;

// `row` is the one in the graph that the reader asked for.
function select(change, row = null) {
  Object.assign(state, change);
  const build = builds[state.build];
  state.call = clamp(state.call, build.calls.length);
  const call = build.calls[state.call];
  const code = call && build.codes[call.code];
  state.step = clamp(state.step, code?.steps.length ?? 1);
  const needsKernel = (view) => !call && view !== "results" && view !== "code";
  if (needsKernel(state.view)) state.view = "results";

  for (const view of VIEWS) {
    one(view).hidden = view !== state.view;
    one(`tab-${view}`).setAttribute("aria-selected", view === state.view);
    one(`tab-${view}`).disabled = needsKernel(view);
  }
  const isOfKernel = Boolean(call) && state.view !== "results";
  one("of-kernel").hidden = one("about-kernel").hidden = !isOfKernel;
  one("of-program").hidden = isOfKernel;
  if (drawnKernel !== (call ?? build) || row) {
    [drawnKernel, found] = [call ?? build, row];
    all("[data-build]").forEach((button, at) => button.setAttribute("aria-pressed", at === state.build));
    showGraph();
    if (call) showKernel(build, call, code);
  }
  if (state.view === "steps") showStep(build, code);
  if (state.view === "stages") showStages(code);
  if (state.view === "code") showTexts(call);
}

function showKernel(build, call, code) {
  const facts = [`${build.language} kernel ${state.call + 1} of ${build.calls.length}`, texts[call.does] || "a copy", texts[call.when]];
  facts.push(call.time && `${call.time} · ${(100 * call.part).toFixed(1)}%`);
  facts.push(call.line && link({ ...state, view: "code", line: call.line }, `called at line ${call.line}`));
  one("kernel").replaceChildren(...breakable(texts[call.name]));
  one("facts").replaceChildren(...facts.filter(Boolean).map((fact) => element("span", "", fact)));
  one("previous-kernel").setAttribute("aria-disabled", state.call === 0);
  one("next-kernel").setAttribute("aria-disabled", state.call === build.calls.length - 1);
  const isElsewhere = found && found.call === state.call && found.name !== texts[call.name];
  const sought = isElsewhere ? [element("code", "", found.origin?.name || found.name), ` (${found.op}) is part of this kernel.`] : [];
  one("sought").replaceChildren(...sought);
  showSharing(build, call);
  listSteps(build, code);
}

// Identical layers call one function, whose text and steps have the names of the first.
function showSharing(build, call) {
  const sharers = build.calls.flatMap((each, at) => (each.code === call.code ? [at] : []));
  const kernel = (at) => link({ build: state.build, call: at }, `kernel ${at + 1}`);
  const [first, isFirst] = [sharers[0], sharers[0] === state.call];
  one("shared").hidden = sharers.length < 2;
  one("shared").classList.toggle("borrowed", !isFirst);
  const name = element("code", "", ...breakable(texts[build.calls[first].name]));
  const more = element("span", "aside", ", ", name, ". This kernel calls its code on other tensors.");
  const borrowed = [element("b", "", "The names below are those of "), kernel(first), more];
  one("shared-summary").replaceChildren(...(isFirst ? [`${sharers.length} kernels call this code. The names below are this one's.`] : borrowed));
  const pairs = call.renamed.map((pair) => element("tr", "", ...linesOf(pair).map((x) => element("td", "", element("code", "", ...breakable(x))))));
  const heads = element("tr", "", element("th", "", "Below"), element("th", "", `In kernel ${state.call + 1}`));
  const others = sharers.filter((at) => at !== state.call).flatMap((at, place) => [place ? ", " : "Also called by ", kernel(at)]);
  one("shared-names").replaceChildren(...(pairs.length ? [element("table", "", heads, ...pairs)] : []), element("p", "", ...others, "."));
}

function toCall(call, row) {
  select({ call, step: 0, line: 0, view: state.view === "results" ? "steps" : state.view }, row);
}

const lastStep = () => builds[state.build].codes[builds[state.build].calls[state.call]?.code]?.steps.length - 1;
const toStep = (step) => select(step > lastStep() ? { view: "code", line: 0 } : { view: "steps", step });

// Several kernels may have one counterpart, so the way back is remembered.
let crossing = null;

function switchTo(build) {
  if (build === state.build) return;
  const { call, step, line } = state;
  const isReturn = crossing?.from.build === build && crossing.call === call;
  const from = { build: state.build, call, step, line };
  select(isReturn ? crossing.from : { build, call: builds[state.build].calls[call]?.others[0], step: 0, line: 0 });
  crossing = { from, call: state.call };
}

// Where the fault shows best: at a line that the emulator names, or else at the first wrong step.
function faultPlaces() {
  if (!fault || fault.build === null || fault.call === null) return {};
  const kernel = { build: fault.build, call: fault.call, view: "steps", step: 0, line: 0 };
  const count = builds[fault.build].codes[builds[fault.build].calls[fault.call].code].steps.length;
  const step = fault.step !== null && { ...kernel, ...(fault.step < count ? { step: fault.step } : { view: "code" }) };
  return { kernel, step, line: fault.accesses.length > 0 && { ...kernel, view: "code", line: fault.accesses[0][0] } };
}

function openingPlace() {
  const { kernel, step, line } = faultPlaces();
  const call = builds[0].calls.findIndex((each) => !each.isCheck);
  const wrong = fault && graphs[0].findLast((row) => fault.nodes.includes(row.name));
  return line || step || kernel || { build: 0, call: wrong?.call ?? call, view: fault ? "results" : "steps", step: 0, line: 0 };
}

function followAddress() {
  const [target, call, view, number] = location.hash.slice(1).split("/");
  const build = builds.findIndex((each) => each.target === target);
  const place = { build, call: parseInt(call) - 1, view: VIEWS.includes(view) ? view : "steps", line: 0 };
  if (place.view === "code") place.line = Math.max(parseInt(number) || 0, 0);
  if (place.view === "steps") place.step = parseInt(number) - 1;
  select(build < 0 ? openingPlace() : place);
  history.replaceState(null, "", addressOf(state));
}

// Back returns to the last kernel or view, and skips the steps in between.
// It is not called at each move, as browsers limit how often the address may change, and a key may be held down.
function keepAddress() {
  const [address, place] = [addressOf(state), (hash) => hash.split("/").slice(0, 3).join()];
  if (address !== location.hash) history[place(address) === place(location.hash) ? "replaceState" : "pushState"](null, "", address);
}

// The report's links are written with what they mean, and get their addresses here.
function fillLinks() {
  const places = faultPlaces();
  const build = fault?.build ?? 0;
  for (const each of all("a[data-node]")) {
    const row = graphs[build].findLast((row) => row.name.split(", ").includes(each.dataset.node));
    const call = fault?.nodes.includes(row?.name) && places.kernel ? fault.call : row && callOf(build, row);
    if (call !== undefined) each.href = addressOf({ build, call });
  }
  for (const each of all("a[data-place]")) each.href = addressOf(places[each.dataset.place]);
  for (const each of all("a[data-line]")) each.href = addressOf({ ...places.line, line: Number(each.dataset.line) });
}
