// The reader's choices, which the browser keeps. A choice that hides something is a class `no-NAME` of the body.

const NARROW = matchMedia("(max-width: 700px)");
const SMALL = matchMedia("(max-width: 1100px), (max-height: 620px)");
const WIDE = matchMedia("(min-width: 1600px)");
const DEFAULTS = {
  graph: () => innerWidth > 1100,
  list: () => true,
  picture: () => innerHeight > 620 && !NARROW.matches,
  both: () => WIDE.matches,
  removed: () => true,
  counters: () => true,
  dark: () => matchMedia("(prefers-color-scheme: dark)").matches,
};
const PANES = ["graph", "list", "picture", "both"];
const chosen = {};

// What has room on a desk has none on a projector, so each size of screen has its own panes.
const keyOf = (name) => `exactop.${name}${PANES.includes(name) && SMALL.matches ? ".small" : ""}`;
// On a phone the graph covers the code, so it is open only until something is picked from it.
const isKept = (name) => !(name === "graph" && NARROW.matches);

// A browser may deny a page its storage. Choices then last until the page is closed.
function inStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function isOn(name) {
  if (!isKept(name)) return chosen[name] ?? false;
  return chosen[keyOf(name)] ?? inStorage((storage) => JSON.parse(storage.getItem(keyOf(name)))) ?? DEFAULTS[name]();
}

function choose(name, value = !isOn(name)) {
  chosen[isKept(name) ? keyOf(name) : name] = value;
  if (isKept(name)) inStorage((storage) => storage.setItem(keyOf(name), value));
  showChoices();
}

function showChoices() {
  for (const name in DEFAULTS) document.body.classList.toggle(`no-${name}`, !isOn(name));
  for (const button of all("[data-choice]")) button.setAttribute("aria-pressed", isOn(button.dataset.choice));
  document.documentElement.dataset.theme = isOn("dark") ? "dark" : "light";
}
