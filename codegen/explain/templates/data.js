// The page's data, what is selected in it, and helpers. All text goes into the page as text, never as markup.
"use strict";

const one = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const { builds, model, heatMaps, fault, blindNodes, uncounted, texts } = JSON.parse(one("data").textContent);
const linesOf = (numbers) => numbers.map((number) => texts[number]);
const grouped = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

// `build`, `call` and `step` count from 0. `line` is a line of the text, from 1, or 0 for the kernel's start.
const state = { build: 0, call: 0, view: "steps", step: 0, line: 0 };
const VIEWS = ["steps", "stages", "code", "results"];

// It counts as the page does, from 1: #c/15/steps/8, #cuda/2/code/40.
function addressOf({ build, call = 0, view = "steps", step = 0, line = 0 }) {
  const last = { steps: `/${step + 1}`, code: line ? `/${line}` : "" }[view] ?? "";
  return `#${builds[build].target}/${call + 1}/${view}${last}`;
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const link = (place, ...children) => Object.assign(element("a", "", ...children), { href: addressOf(place) });

// A name that may break after each part of its path.
function breakable(name) {
  return name.split(/(?<=\/)/).flatMap((part, at) => (at ? [element("wbr"), part] : [part]));
}
