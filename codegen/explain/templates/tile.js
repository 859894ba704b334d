// The picture of the order in which loops visit a corner of a tensor.

// From pairs of a difference and how often it comes in a row.
function unpacked(runs) {
  const values = [];
  for (let at = 0, value = 0; at < runs.length; at += 2) {
    for (let count = runs[at + 1]; count; count--) values.push((value += runs[at]));
  }
  return values;
}

// Neighbours in a row that are visited at once, as one piece.
function piecesOf(turns, columns) {
  const pieces = [];
  turns.forEach((turn, at) => {
    if (turn < 0) return;
    if (at % columns && turns[at - 1] === turn) pieces.at(-1).length++;
    else pieces.push({ turn, row: Math.floor(at / columns), column: at % columns, length: 1 });
  });
  return pieces;
}

function outline(marked, columns, width, height) {
  const has = (row, column) => column >= 0 && column < columns && marked[row * columns + column];
  const edges = marked.map((isMarked, at) => {
    const [row, column] = [Math.floor(at / columns), at % columns];
    const [x, y] = [column * width, row * height];
    return [
      !has(row - 1, column) && `M${x} ${y}h${width}`,
      !has(row + 1, column) && `M${x} ${y + height}h${width}`,
      !has(row, column - 1) && `M${x} ${y}v${height}`,
      !has(row, column + 1) && `M${x + width} ${y}v${height}`,
    ].filter((edge) => edge && isMarked);
  });
  return shape("path", { class: "outline", d: edges.flat().join("") });
}

// The picture, how many turns it has, and a function that shows it as it is after some of them.
function drawTile(tile) {
  const { columns } = tile;
  const turns = unpacked(tile.turns);
  const rows = turns.length / columns;
  const [width, height] = [Math.min(32, 448 / columns), Math.min(26, 192 / rows)];
  const pieces = piecesOf(turns, columns).sort((one, other) => one.turn - other.turn);
  const count = pieces.at(-1).turn + 1;
  const centre = (piece) => [(piece.column + piece.length / 2) * width, (piece.row + 0.5) * height];
  const drawn = pieces.map((piece) => {
    const [x, y] = centre(piece);
    const along = piece.turn / Math.max(count - 1, 1);
    const gap = piece.length * width < 8 ? -0.5 : 1;
    const size = { width: piece.length * width - gap, height: height - 1 };
    const corner = { x: piece.column * width + gap / 2, y: piece.row * height + 0.5 };
    const fill = `oklch(${0.56 + 0.34 * along} 0.13 ${275 - 175 * along})`;
    const place = `turn ${piece.turn + 1}: row ${piece.row}, column ${piece.column}`;
    const group = shape("g", {}, shape("rect", { ...corner, ...size, rx: gap > 0 ? 2 : 0, fill }, shape("title", {}, place)));
    if (size.width >= 6 * String(count).length + 2 && height >= 11) {
      group.append(shape("text", { x, y, fill: along < 0.3 ? "#fff" : "#14202b" }, piece.turn + 1));
    }
    return group;
  });
  const viewBox = `-2 -2 ${columns * width + 4} ${rows * height + 4}`;
  const sizes = { viewBox, width: columns * width + 4, height: rows * height + 4 };
  const picture = shape("svg", { ...sizes, role: "img", "aria-labelledby": "tile-about" }, ...drawn);
  if (count === pieces.length && !picture.querySelector("text")) {
    picture.append(shape("path", { class: "route", d: `M${pieces.map(centre).join("L")}` }));
  }
  picture.append(outline(unpacked(tile.marked), columns, width, height));
  const showUpTo = (turn) => drawn.forEach((each, at) => each.classList.toggle("later", pieces[at].turn > turn));
  return { picture, rows, count, showUpTo };
}

let drawnTile = null;
let player = null;

function showTile(tile) {
  clearInterval(player);
  drawnTile = tile && drawTile(tile);
  one("tile").hidden = !tile;
  one("picture").disabled = !tile;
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
  if (!isOn("picture")) choose("picture");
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
