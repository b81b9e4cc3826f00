// The panels of one step of an episode. A `moment` is { model, image, episode, step }.
const BANNED = 255;
const MAP_PIXELS = 512;

const panel = (id, title, ...content) => html("figure", { id }, html("figcaption", {}, title), ...content);

function scene({ image }, ...content) {
  const [height, width] = image.size;
  const ground = svg("rect", { width, height, fill: "var(--unseen)" });
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "xMinYMin" }, ground, ...content);
}

const picture = ({ image }, href, attributes = {}) =>
  svg("image", { href, height: image.size[0], width: image.size[1], preserveAspectRatio: "none", ...attributes });
const rectangle = ([y, x, height, width], attributes = {}) => svg("rect", { x, y, width, height, ...attributes });

function outline({ model }, box, width, dashes = "none") {
  const style = { class: "outline", "stroke-width": width, "stroke-dasharray": dashes };
  return rectangle(box, model.isRound ? { ...style, rx: box[3] / 2, ry: box[2] / 2 } : style);
}

const boxesSoFar = ({ episode, step }) => episode.steps.slice(0, step + 1).map((each) => each.box);
const newest = (moment) => outline(moment, moment.episode.steps[moment.step].box, 3);
const preliminaries = (moment) => moment.episode.preliminary.map((box) => outline(moment, box, 1.5, "4 3"));

function referencePanel(moment) {
  const earlier = boxesSoFar(moment).map((box) => outline(moment, box, 1));
  const evidence = moment.episode.evidence.map((box) => rectangle(box, { class: "outline", "stroke-width": 4, style: "stroke: #e8177d" }));
  const drawing = scene(moment, picture(moment, moment.image.picture), ...preliminaries(moment), ...earlier, ...evidence, newest(moment));
  return panel("reference", evidence.length ? "For reference; evidence in pink" : "For reference", drawing);
}

function imaginedPanel(moment) {
  const { imagined } = moment.episode.steps[moment.step];
  const caption = html("p", {}, imagined ? "before this glimpse" : "nothing seen yet");
  return panel("imagined", "Imagined", scene(moment, ...(imagined ? [picture(moment, imagined)] : [])), caption);
}

function mapPicture({ image, episode }, map) {
  const canvas = html("canvas", { width: MAP_PIXELS, height: MAP_PIXELS });
  const context = canvas.getContext("2d");
  const [rows, columns] = episode.edges.map((edges, axis) =>
    edges.map((edge) => Math.round((edge / image.size[axis]) * MAP_PIXELS)),
  );
  [...atob(map.levels)].forEach((letter, cell) => {
    const [row, column] = [Math.floor(cell / (columns.length - 1)), cell % (columns.length - 1)];
    if (letter.charCodeAt(0) === BANNED) return;
    context.fillStyle = data.explorer.palette[letter.charCodeAt(0)];
    context.fillRect(columns[column], rows[row], columns[column + 1] - columns[column], rows[row + 1] - rows[row]);
  });
  return canvas.toDataURL();
}

function mapPanel(moment) {
  const { model, episode, step } = moment;
  const { map, patch } = episode.steps[step];
  if (!map) return panel("map", model.mapName, scene(moment, newest(moment)), html("p", {}, patch ? "the overview" : "chosen at random"));
  const stops = data.explorer.palette.filter((_, level) => level % 23 === 0);
  const ramp = html("div", { class: "ramp", style: `background: linear-gradient(90deg, ${stops})` });
  const [low, high] = [map.lowest, map.highest].map((end) => String(+end.toPrecision(2)));
  const ends = [low, model.unit === "nats" ? `${high} nats` : high].map((end) => html("small", {}, end));
  const drawing = scene(moment, picture(moment, mapPicture(moment, map)), newest(moment));
  return panel("map", model.mapName, drawing, ramp, html("div", { class: "ends" }, ...ends));
}

function patchPanel({ episode, step }) {
  const image = svg("image", { href: episode.steps[step].patch, width: 1, height: 1, style: "image-rendering: pixelated" });
  return panel("patch", "As read", svg("svg", { viewBox: "0 0 1 1" }, image));
}

function seenPanel(moment) {
  const { seen, area, patch, pixelsRead } = moment.episode.steps[moment.step];
  const reads = [...moment.episode.preliminary, ...boxesSoFar(moment)].map((box) => rectangle(box));
  const pixels = seen
    ? [picture(moment, seen)]
    : [svg("clipPath", { id: "reads" }, ...reads), picture(moment, moment.image.picture, { "clip-path": "url(#reads)" })];
  const drawing = scene(moment, ...pixels, ...preliminaries(moment), newest(moment));
  return panel("seen", "Seen so far", drawing, html("p", {}, patch ? `${percent(pixelsRead, 2)} of the pixels` : `${percent(area)} of the scene`));
}

// Rounding must not make a belief look certain.
const chance = (value) => (value >= 0.9995 ? ">99.9%" : value < 0.0005 ? "<0.1%" : percent(value, 1));

function beliefPanel({ model, image, episode, step }) {
  const { belief, answer } = episode.steps[step];
  const bars = episode.shown.map((index, row) => {
    const name = model.classes[index];
    const colour = answer.includes(name) ? "#56b4e988" : "#8884";
    const style = `background: linear-gradient(90deg, ${colour} ${percent(belief[row], 1)}, #8881 0)`;
    const words = html("span", {}, name, name === image.label ? " ✓" : "");
    return html("div", { class: "bar", style, title: name }, words, html("span", {}, chance(belief[row])));
  });
  return panel("belief", "Belief", ...bars);
}

// In the order of events within a step.
function panelsOf(moment) {
  return [
    referencePanel(moment),
    ...(moment.episode.steps.some((each) => each.imagined) ? [imaginedPanel(moment)] : []),
    ...(moment.model.unit ? [mapPanel(moment)] : []),
    ...(moment.episode.steps[0].patch ? [patchPanel(moment)] : []),
    seenPanel(moment),
    beliefPanel(moment),
  ];
}
