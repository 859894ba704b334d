// A kernel's steps, and its stages.

const HEADINGS = { lowering: "Lowering", directive: "Directives", pass: "Passes" };
const isAtFault = (step) => fault?.build === state.build && fault.call === state.call && fault.step === step;

function stepItem(at, heading, name, brief, change) {
  const button = element("button", isAtFault(at) ? "faulty" : "", element("i", "", change.view ? "→" : at + 1), element("b", "", name));
  button.append(isAtFault(at) ? badge("bad", "wrong") : element("span", "", brief));
  button.onclick = () => select(change);
  return element("li", "", heading && element("h4", "", heading), button);
}

function listSteps(build, code) {
  const items = code.steps.map((step, at) => {
    const heading = step.kind !== code.steps[at - 1]?.kind && HEADINGS[step.kind];
    const item = stepItem(at, heading, step.name, texts[step.brief], { step: at });
    item.lastChild.title = texts[step.call];
    return item;
  });
  one("step-list").replaceChildren(...items);
  const printed = stepItem(items.length, "Printing", `The ${build.language}`, "", { view: "code", step: items.length - 1, line: 0 });
  one("printing").replaceChildren(printed);
  const idle = code.idle.flatMap((name, at) => {
    const isWrong = isAtFault(null) && name === fault.idlePass;
    return [at ? ", " : "Changed nothing here: ", isWrong ? badge("bad", `${name}: wrong`) : name];
  });
  one("idle").replaceChildren(...idle, idle.length ? "." : "");
}

function showStep(build, code) {
  const step = code.steps[state.step];
  const hadFocus = one("step-list").contains(document.activeElement);
  all("#step-list button").forEach((button, at) => {
    button.setAttribute("aria-current", at === state.step && "step");
    button.tabIndex = at === state.step ? 0 : -1;
    if (at === state.step) button.parentElement.scrollIntoView({ block: "nearest", inline: "nearest" });
    if (at === state.step && hadFocus) button.focus();
  });
  const isSame = step.kind !== "lowering" && !step.changes.trim();
  const isLast = state.step === code.steps.length - 1;
  const about = texts[step.about] + (isSame ? " The loops read as before." : "");
  one("step-title").replaceChildren(...breakable(texts[step.call]));
  one("step-about").replaceChildren(...about.split("`").map((x, at) => (at % 2 ? element("code", "", x) : x)));
  one("step-fault").textContent = isAtFault(state.step) ? ["This is the first wrong step", ...fault.why].join("; ") : "";
  one("step-count").textContent = `${state.step + 1} of ${code.steps.length}`;
  one("previous").setAttribute("aria-disabled", state.step === 0);
  one("next").textContent = isLast ? `The ${build.language} →` : "→";
  one("next").ariaLabel = isLast ? `The ${build.language}` : "Next step";
  showTile(step.tile);

  const diff = one("diff");
  diff.replaceChildren(...listingRows(linesOf(step.lines), step.changes));
  const changes = all(isOn("removed") ? ".added, .removed" : ".added", diff);
  const inLoops = changes.find((row) => !/^(input|constant|temporary|output) /.test(row.textContent));
  const changed = (inLoops ?? changes[0])?.offsetTop ?? 0;
  diff.scrollTop = changed < diff.clientHeight / 2 ? 0 : changed - 60;
}

function showStages(code) {
  const cards = code.stages.map((stage) => {
    const facts = element("span", "", `${texts[stage.kind]} · ${texts[stage.fate]}`);
    const lines = [...(texts[stage.node] ? [`# ${texts[stage.node]}`] : []), ...linesOf(stage.lines)];
    const title = element("h3", "", element("code", "", ...breakable(texts[stage.name])), facts);
    return element("article", "card", title, element("div", "listing", ...listingRows(lines)));
  });
  one("stages").replaceChildren(...cards);
}
