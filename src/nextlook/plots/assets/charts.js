// A unit is a pixel of the screen, so that text keeps its size on a narrow one.
const frameOf = (width) => ({ width, height: 320, left: 52, right: width - 12, top: 10, bottom: 276 });
const HEADLINE_CHARTS = 2;

function roundTicks(low, high) {
  const rough = (high - low) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= rough * 0.8);
  const ticks = [];
  for (let count = Math.ceil(low / gap); count * gap <= high; count++) ticks.push(+(count * gap).toPrecision(10));
  return ticks;
}

function scaleOver(values, start, end) {
  const least = values.length ? Math.min(...values) : 0;
  const most = values.length ? Math.max(...values) : 1;
  const margin = 0.04 * (most - least) || 0.5;
  const [low, high] = [least - margin, most + margin];
  const scale = (value) => start + ((value - low) / (high - low)) * (end - start);
  return Object.assign(scale, { ticks: roundTicks(low, high) });
}

function drawAxes(chart, x, y, frame) {
  const { left, right, top, bottom } = frame;
  const text = (words, attributes) => svg("text", { "text-anchor": "middle", ...attributes }, String(words));
  return [
    ...y.ticks.flatMap((tick) => [
      svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick), stroke: `var(--${tick ? "rule" : "quiet"})` }),
      text(tick, { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }),
    ]),
    ...(chart.ticks ?? x.ticks).map((tick) => text(tick, { x: x(tick), y: bottom + 18 })),
    text(chart.x_label, { x: (left + right) / 2, y: bottom + 38 }),
    text(chart.y_label, { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)` }),
  ];
}

function drawLine(line, x, y, frame) {
  const isLevel = !line.x.length;
  const xs = isLevel ? [frame.left, frame.right] : line.x.map(x);
  const through = (values) => xs.map((at, index) => `${at},${y(values[isLevel ? 0 : index])}`);
  const [lows, highs] = [0, 1].map((end) => line.interval.map((each) => each[end]));
  const band = lows.length ? [...through(lows), ...through(highs).reverse()] : [];
  const stroke = { stroke: line.colour, "stroke-width": 2, "stroke-dasharray": line.is_dashed ? "6 4" : "none" };
  return svg(
    "g",
    { class: "line", fill: line.colour },
    svg("polygon", { points: band.join(" "), opacity: 0.14 }),
    svg("polyline", { points: through(line.y).join(" "), fill: "none", ...stroke }),
    ...line.x.map((at, index) => svg("circle", { cx: x(at), cy: y(line.y[index]), r: 3 })),
  );
}

function plotted(chart, lines, frame) {
  const x = scaleOver([...lines.flatMap((line) => line.x), ...(chart.ticks ?? [])], frame.left, frame.right);
  const y = scaleOver(lines.flatMap((line) => [...line.y, ...line.interval.flat()]), frame.bottom, frame.top);
  return { x, marks: [...drawAxes(chart, x, y, frame), ...lines.map((line) => drawLine(line, x, y, frame))] };
}

// Each line's point that is nearest to the pointer, highest first.
function readings(chart, lines, x, pointer) {
  return lines
    .map((line) => {
      const distances = line.x.map((at) => Math.abs(x(at) - pointer));
      return { line, index: Math.max(0, distances.indexOf(Math.min(...distances))) };
    })
    .sort((one, other) => other.line.y[other.index] - one.line.y[one.index])
    .map(({ line, index }) => {
      const range = line.interval[index]?.map((end) => end.toFixed(2)).join(" to ");
      const where = line.x.length ? ` at ${+line.x[index].toFixed(1)}` : "";
      const figure = html("b", {}, line.y[index].toFixed(2));
      return html("div", {}, swatch(line.colour), `${line.name}${where}: `, figure, range ? ` (${range})` : "");
    });
}

// The chart as it is shown, for a file of its own, which has none of the page's styles.
function fileOf(chart, lines) {
  const [frame, row] = [frameOf(640), 20];
  const names = lines.map(({ name, colour }, index) =>
    svg("g", { transform: `translate(${frame.left} ${frame.height + row * (index + 1)})` }, svg("circle", { cy: -4, r: 5, fill: colour }), svg("text", { x: 12 }, name)),
  );
  const [width, height] = [frame.width, frame.height + row * (lines.length + 2)];
  const drawing = svg(
    "svg",
    { width, height, viewBox: `0 ${-row} ${width} ${height}`, "font-family": "sans-serif", "font-size": 12 },
    svg("rect", { y: -row, width, height, fill: "#fff" }),
    svg("text", { x: frame.left, "font-weight": "bold" }, chart.title),
    ...plotted(chart, lines, frame).marks,
    ...names,
  );
  const text = new XMLSerializer().serializeToString(drawing).replaceAll('"var(--rule)"', '"#e2e5eb"').replaceAll('"var(--quiet)"', '"#5d6778"');
  return `data:image/svg+xml,${encodeURIComponent(text)}`;
}

function chartCard(chart) {
  const hidden = new Set();
  const plot = svg("svg", { role: "img", "aria-label": chart.title });
  const tip = html("div", { class: "tip", hidden: "" });
  const saving = html("p", { class: "saving" });
  const shown = () => chart.lines.filter((line) => !hidden.has(line));

  // The command's own files have every line.
  function offerFiles() {
    const files = Object.entries(hidden.size ? { svg: fileOf(chart, shown()) } : chart.files);
    const links = files.map(([kind, href]) => html("a", { href, download: `${chart.name}.${kind}` }, kind.toUpperCase()));
    saving.replaceChildren(hidden.size ? "Save the lines shown as " : "Save as ", ...links);
  }

  function draw() {
    const frame = frameOf(Math.max(240, plot.getBoundingClientRect().width || 540));
    plot.setAttribute("viewBox", `0 0 ${frame.width} ${frame.height}`);
    const lines = shown();
    const { x, marks } = plotted(chart, lines, frame);
    plot.replaceChildren(...marks);
    plot.onpointermove = plot.onpointerdown = (event) => {
      const box = plot.getBoundingClientRect();
      const across = (event.clientX - box.left) / box.width;
      tip.replaceChildren(...readings(chart, lines, x, across * frame.width));
      tip.style.cssText = across < 0.5 ? "right: 16px" : "left: 16px";
      tip.hidden = !lines.length;
    };
  }

  const toggles = chart.lines.map((line) => {
    const button = html("button", { type: "button", "aria-pressed": true }, swatch(line.colour), line.name);
    button.onclick = () => {
      if (!hidden.delete(line)) hidden.add(line);
      button.setAttribute("aria-pressed", !hidden.has(line));
      draw();
      offerFiles();
    };
    return button;
  });
  // A finger leaves as soon as it is lifted, so its figures stay until the next tap elsewhere.
  // Hiding them moves the page on a phone, so that waits until the tap has found its target.
  plot.onpointerleave = (event) => (tip.hidden ||= event.pointerType !== "touch");
  addEventListener("click", (event) => (tip.hidden ||= !event.composedPath().includes(plot)));
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(plot);
  draw();
  offerFiles();
  const heading = html("figcaption", {}, html("h3", {}, chart.title), html("p", {}, chart.caption));
  const legend = html("div", { class: "legend" }, ...toggles);
  return html("figure", { class: "card chart", id: `chart-${chart.name}` }, heading, plot, legend, tip, saving);
}

data.charts.forEach((chart, number) => byId(number < HEADLINE_CHARTS ? "headline" : "charts").append(chartCard(chart)));
