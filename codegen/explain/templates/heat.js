// Heat maps. Columns run along a tensor's last axis, and rows through all the axes before it.

const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
const indexAt = (place, sizes) => sizes.map((size, axis) => Math.floor(place / product(sizes.slice(axis + 1))) % size);

function cellText(map, [place, , share, wrong, got, exact]) {
  const index = `${texts[map.name]}[${indexAt(place, map.shape).join(", ")}]`;
  const block = wrong > 1 ? `; the worst of ${wrong} wrong in this cell` : "";
  return `${index}: ${wrong ? `got ${got}, exact ${exact}, ` : ""}${texts[share]} of the bound${block}`;
}

// At most `most` positions along some axes that are flattened. Each starts a slice of one of them.
function ticks(sizes, most) {
  const total = product(sizes);
  const strides = sizes.flatMap((size, axis) => {
    const counts = Array.from({ length: Math.ceil(Math.log2(size)) || 1 }, (_, power) => 2 ** power);
    return counts.filter((count) => !axis || size % count === 0).map((count) => count * product(sizes.slice(axis + 1)));
  });
  const stride = Math.min(total, ...strides.filter((each) => total / each <= most));
  return Array.from({ length: Math.ceil(total / stride) }, (_, at) => at * stride);
}

function drawHeatMap(map, figure) {
  const { columns, cells, block } = map;
  const rows = cells.length / columns;
  const [leading, last] = [map.shape.slice(0, map.axis), map.shape[map.axis] ?? 1];
  const [width, height] = [Math.min(24, 448 / columns), Math.min(24, Math.min(288, 0.4 * innerHeight) / rows)];
  const label = (row) => `[${[...indexAt(row, leading), ...map.shape.slice(map.axis).map(() => ":")].join(", ")}]`;
  const [left, top] = [leading.length ? 6.2 * label(product(leading) - 1).length + 10 : 4, 34];
  const corner = (at) => ({ x: left + (at % columns) * width, y: top + Math.floor(at / columns) * height });
  const rects = cells.map((cell, at) =>
    shape("rect", { class: `heat${cell[1]}`, ...corner(at), width, height }, shape("title", {}, cellText(map, cell))),
  );
  const down = (leading.length ? ticks(leading, Math.max(1, (rows * height) / 18)) : []).flatMap((row) => {
    const y = top + (row / block[0]) * height;
    const text = shape("text", { class: "down", x: left - 8, y: y + Math.min(height, 12) / 2 + 3 }, label(row));
    return [shape("path", { d: `M${left - 5} ${y}h${columns * width + 5}` }), text];
  });
  const across = (map.shape.length ? ticks([last], Math.max(1, (columns * width) / 44)) : []).flatMap((column) => {
    const x = left + (column / block[1]) * width;
    return [shape("path", { d: `M${x} ${top - 12}v12` }), shape("text", { x: x + 3, y: top - 4 }, column)];
  });
  const titles = [
    map.shape.length > 0 && shape("text", { class: "axis", x: left, y: 12 }, `axis ${map.axis} →`),
    map.axis > 0 && shape("text", { class: "axis down", x: left - 8, y: top - 8 }, map.axis > 1 ? `axes 0–${map.axis - 1}` : "axis 0"),
  ];
  const cursor = shape("rect", { class: "cursor", width, height });
  const size = { width: left + Math.max(columns * width, 60) + 24, height: top + rows * height + 6 };
  const attributes = { ...size, viewBox: `0 0 ${size.width} ${size.height}`, tabindex: 0, role: "application" };
  const picture = shape("svg", attributes, shape("g", {}, ...rects), ...down, ...across, ...titles.filter(Boolean), cursor);
  picture.ariaLabel = "Heat map of the error. The arrow keys move from cell to cell.";

  let active = 0;
  function point(at) {
    if (!cells[at]) return;
    active = at;
    for (const [name, value] of Object.entries(corner(at))) cursor.setAttribute(name, value);
    figure.querySelector("output").textContent = cellText(map, cells[at]);
  }
  picture.addEventListener("pointerover", (event) => point(rects.indexOf(event.target)));
  picture.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (!move || event.altKey) return;
    event.preventDefault();
    point(active + move);
  });
  figure.querySelector("output").after(picture);
  point(cells.reduce((worst, cell, at) => (cell[1] > cells[worst][1] ? at : worst), 0));
}

all(".heat").forEach((figure, at) => drawHeatMap(heatMaps[at], figure));
