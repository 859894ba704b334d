// The keys and the buttons, and the start.

// A pane that comes back has lost its place.
function toggle(name) {
  choose(name);
  if (name === "both" || name === "list") select({});
}

const KEYS = {
  k: () => toCall(state.call - 1),
  j: () => toCall(state.call + 1),
  t: () => switchTo((state.build + 1) % builds.length),
  f: () => select(openingPlace()),
  p: play,
  "/": () => one("search").select(),
  "?": () => one("keys").showModal(),
  ...Object.fromEntries(VIEWS.map((view, at) => [at + 1, () => select({ view })])),
  ...Object.fromEntries(all("[data-key]").map(({ dataset }) => [dataset.key, () => toggle(dataset.choice)])),
};
const MOVES = {
  steps: {
    ArrowLeft: () => toStep(state.step - 1),
    ArrowRight: () => toStep(state.step + 1),
    Home: () => toStep(0),
    End: () => toStep(lastStep()),
  },
  code: { ArrowLeft: () => toStep(lastStep()) },
};

// In the two lists, up and down move the selection. Keys that a view has no use for scroll it.
function actionOf({ key, target, altKey, ctrlKey, metaKey, shiftKey }) {
  if (target.closest("input, dialog")) return null;
  const listing = target.closest(".listing");
  if (altKey || ctrlKey || metaKey) return key === "a" && !altKey && listing && (() => getSelection().selectAllChildren(listing));
  const way = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (way && target.closest("nav")) return () => toCall(state.call + way);
  if (way && target.closest("#step-list")) return () => select({ step: state.step + way });
  return KEYS[key] ?? (!shiftKey && MOVES[state.view]?.[key]);
}

document.addEventListener("keydown", (event) => {
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});

const CLICKS = {
  "[data-open]": ({ open }) => select({ view: open }),
  "[data-build]": ({ build }) => switchTo(Number(build)),
  "[data-choice]": ({ choice }) => toggle(choice),
  "[data-call]": ({ call }) => {
    if (!isKept("graph")) choose("graph", false);
    toCall(Number(call));
  },
  "#previous": MOVES.steps.ArrowLeft,
  "#next": MOVES.steps.ArrowRight,
  "#previous-kernel": KEYS.k,
  "#next-kernel": KEYS.j,
  "#play": play,
  "#help": KEYS["?"],
};

document.addEventListener("click", ({ target }) => {
  for (const [selector, act] of Object.entries(CLICKS)) {
    if (target.closest(selector)) act(target.closest(selector).dataset);
  }
  keepAddress();
});

addEventListener("keyup", keepAddress);
addEventListener("hashchange", followAddress);
addEventListener("resize", showChoices);
for (const query of [NARROW, SMALL, WIDE]) {
  query.addEventListener("change", () => (showChoices(), select({})));
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showChoices);
showChoices();
fillLinks();
followAddress();
