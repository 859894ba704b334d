// Listings: lines of code in colour, with what a step changed, and what is copied from them.

const TOKEN = /\/\/.*|#.*|(?:block|thread)Idx\.\w|[A-Za-z_]\w*|\d+(?:\.\d+)?(?:e[-+]?\d+)?\w*|\s+|./g;
const COLOURS = [
  ["schedule", /^(#pragma|(parallel|unrolled|vector|__\w+|\w+Idx\.\w)$)/],
  ["keyword", /^#include/],
  ["comment", /^(\/\/|#)/],
  ["keyword", /^(for|in|if|else|while|let|const|static|void|return|restrict|EXPORT|_Alignas)$/],
  ["keyword", /^(input|output|constant|temporary|register|local|shared|scratch)$/],
  ["datatype", /^(b?float\d*|double|bool|u?int\d+(_t)?|[a-z]+\d+x\d+)$/],
  ["number", /^\d/],
];

const tokens = (text) => text.trimStart().match(TOKEN) ?? [];

// For each token of `own`, whether it is in a longest subsequence that `other` has too.
function common(own, other) {
  const longest = Array.from({ length: own.length + 1 }, () => new Uint16Array(other.length + 1));
  for (let i = own.length - 1; i >= 0; i--) {
    for (let j = other.length - 1; j >= 0; j--) {
      longest[i][j] =
        own[i] === other[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  const kept = own.map(() => false);
  for (let i = 0, j = 0; i < own.length && j < other.length; ) {
    if (own[i] === other[j]) [kept[i++], j] = [true, j + 1];
    else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return kept;
}

// The nearby line on the other side of a change that a line most resembles, if one does.
function likeness(lines, changes, at) {
  const wordsOf = (line) => new Set(line.filter((token) => /\w/.test(token)));
  const own = wordsOf(lines[at]);
  let [best, score] = [null, 0.34];
  for (const way of [-1, 1]) {
    for (let near = at + way; Math.abs(near - at) < 24 && /[-+]/.test(changes[near] ?? ""); near += way) {
      if (changes[near] === changes[at] || lines[near].length * lines[at].length > 250000) continue;
      const other = wordsOf(lines[near]);
      const both = [...own].filter((word) => other.has(word)).length;
      const share = both / (own.size + other.size - both);
      if (share > score) [best, score] = [lines[near], share];
    }
  }
  return best;
}

function colourOf(line, at) {
  const named = COLOURS.find(([, pattern]) => pattern.test(line[at]));
  return named?.[0] ?? (line[at + 1] === "(" && /^\w/.test(line[at]) ? "call" : "");
}

// `changes` has "+", "-" or a space for each line.
function listingRows(sources, changes = "") {
  const lines = sources.map(tokens);
  let number = 0;
  return lines.map((line, at) => {
    const change = { "+": "added", "-": "removed" }[changes[at]];
    const other = change && likeness(lines, changes, at);
    const kept = other ? common(line, other) : null;
    const indent = sources[at].slice(0, sources[at].length - sources[at].trimStart().length);
    const code = element("code", "", sources[at] ? indent : element("br"));
    code.style.setProperty("--indent", `${indent.length + 4}ch`);
    let mark = null;
    line.forEach((token, place) => {
      const colour = colourOf(line, place);
      const isNew = kept && (token.trim() ? !kept[place] : mark && kept[place + 1] === false);
      mark = isNew ? (mark ?? code.appendChild(element("mark"))) : null;
      (mark ?? code).append(colour ? element("span", colour, token) : token);
    });
    const row = element("div", `line ${change ?? ""}`, code);
    row.dataset.number = change === "removed" ? "" : ++number;
    return row;
  });
}

// What is selected in a listing, as it would stand in a file: with no removed lines, and no counters.
function selectedCode() {
  const selection = getSelection();
  if (selection.isCollapsed) return null;
  const range = selection.getRangeAt(0);
  const around = range.commonAncestorContainer;
  if (!around.closest?.(".listing") || around.closest(".line")) return null;
  const rows = all(".line:not(.removed)", range.cloneContents());
  const isWhole = !range.endContainer.parentElement.closest(".line");
  return rows.map((row) => row.querySelector("code")?.textContent ?? "").join("\n") + (isWhole ? "\n" : "");
}

document.addEventListener("copy", (event) => {
  const code = selectedCode();
  if (code === null) return;
  event.clipboardData.setData("text/plain", code);
  event.preventDefault();
});
