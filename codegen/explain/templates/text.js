// Each target's whole text, as `exactop emit` prints it, with the chosen kernel marked and the emulator's counters.

const textCards = builds.map((_, at) => one(`text-${at}`));
const textOf = (build) => `${linesOf(build.text).join("\n")}\n`;
const standalone = (build) => build.header.text + textOf(build).replace(`${build.header.include}\n`, "");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

// The three cells beside a line. One is amber if it shows waste.
function counterCells([, sectors, fewest, shared, conflicts, branches, divergent]) {
  const cell = (shown, isWaste, title) => {
    const made = element("span", isWaste ? "waste" : "");
    made.dataset.count = shown || "";
    return Object.assign(made, shown ? { title, role: "img" } : {});
  };
  const times = sectors > 1.05 * fewest ? ` ${Number((sectors / fewest).toPrecision(2))}×` : "";
  const titles = [
    `${counted(sectors, "sector")} of global memory, where ${grouped(fewest)} could hold the same bytes`,
    `${counted(conflicts, "bank conflict")} in ${grouped(shared)} accesses to shared memory`,
    `${grouped(divergent)} of ${grouped(branches)} branches split a warp`,
  ];
  return [
    cell(sectors && compact.format(sectors) + times, sectors > 1.25 * fewest, titles[0]),
    cell(shared && compact.format(conflicts), conflicts, titles[1]),
    cell(divergent && compact.format(divergent), divergent, titles[2]),
  ];
}

function fillText(at) {
  const [build, listing] = [builds[at], textCards[at].querySelector(".listing")];
  const rows = listingRows(linesOf(build.text));
  for (const [line, counts] of Object.entries(build.counts)) {
    if (counts[1] || counts[3] || counts[6]) rows[line - 1].append(element("span", "counts", ...counterCells(counts)));
  }
  for (const [line, what] of fault?.build === at ? fault.accesses : []) {
    const row = rows[line - 1];
    row.classList.add("faulty");
    row.dataset.access = row.dataset.access ? `${row.dataset.access}\n${what}` : what;
  }
  for (const row of rows) listing.append(row);
}

function showText(at, calls, line) {
  const [build, listing] = [builds[at], textCards[at].querySelector(".listing")];
  if (!listing.firstChild) fillText(at);
  for (const row of all(".own, .sought", listing)) row.classList.remove("own", "sought");
  for (const call of calls) {
    const [first, last] = build.codes[call.code].lines;
    for (let number = first; number <= last; number++) listing.children[number - 1].classList.add("own");
    if (call.line) listing.children[call.line - 1].classList.add("own");
  }
  const sought = listing.children[line - 1];
  sought?.classList.add("sought");
  const [first] = build.codes[calls[0]?.code]?.lines ?? [1];
  const start = [...listing.children].slice(first - 1).find((row) => !row.textContent.startsWith("//"));
  if (sought) listing.scrollTop = middleOf(sought, listing) - listing.clientHeight / 2;
  else listing.scrollTop = start.offsetTop > 120 ? start.offsetTop - 46 : 0;
}

// Between the two lines of a race, if both then fit.
function middleOf(row, listing) {
  const rows = row.matches(".faulty") ? all(".faulty", listing) : [row];
  const [top, bottom] = [rows[0].offsetTop, rows.at(-1).offsetTop + rows.at(-1).offsetHeight];
  return bottom - top <= listing.clientHeight ? (top + bottom) / 2 : row.offsetTop;
}

function showTexts(call) {
  textCards.forEach((card, at) => card.classList.toggle("other", at !== state.build));
  builds.forEach((build, at) => {
    if (at === state.build) showText(at, call ? [call] : [], state.line);
    else if (isOn("both")) showText(at, call?.others.map((other) => build.calls[other]) ?? [], 0);
  });
}

function say(card, message) {
  const status = card.querySelector("[role=status]");
  status.textContent = message;
  clearTimeout(status.timer);
  status.timer = setTimeout(() => (status.textContent = ""), 4000);
}

// Only a file or an https page may write to the clipboard.
async function copy(card, text) {
  try {
    await navigator.clipboard.writeText(text);
    say(card, `Copied ${counted(text.split("\n").length - 1, "line")}.`);
  } catch {
    say(card, "This browser does not let the page copy. Download the text, or select it.");
  }
}

function download(name, text) {
  const address = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(element("a"), { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60000);
}

builds.forEach((build, at) => {
  const card = textCards[at];
  const actions = {
    copy: () => copy(card, textOf(build)),
    standalone: () => copy(card, standalone(build)),
    download: () => download(build.file, textOf(build)),
    header: () => download(build.header.file, build.header.text),
  };
  for (const button of all("[data-action]", card)) button.onclick = actions[button.dataset.action];
  const hasCounts = Object.keys(build.counts).length > 0;
  card.classList.toggle("counted", hasCounts);
  card.querySelector(".uncounted").textContent = build.onCpu || hasCounts ? "" : uncounted;
});
