// What lies over the scene. A person's boxes are solid, and a model's are dashed.
import { percent } from "./dom.js";
import { boxedMarks, selectedFind, selectedMark, sheet, shownFinds } from "./sheet.js";
import { className, colourOf } from "./store.js";

const area = (color, more) => ({ color, fill: true, fillOpacity: 0.14, weight: 2, ...more });

export const KINDS = {
  object: { name: "Box" },
  rejected: { name: "Rejected find", style: { color: "#fff", weight: 1.5, dashArray: "2 3" } },
  done: { name: "Done area", style: area("#35d98f", { fillOpacity: 0.08 }) },
  empty: { name: "Empty area", style: area("#8fc7ff") },
  ignore: { name: "Ignored area", style: area("#c9ced6", { fillColor: "#000", fillOpacity: 0.4 }) },
  held: { name: "Held-out area", style: area("#ffc14d", { weight: 3, fillOpacity: 0.06 }) },
};
const HOT = 0.05; // objects: the least that gets the hottest colour, so that a settled search looks calm
export const READS = { search: "#ff9f40", random: "#ffffff" };

export const styleOf = ({ kind, label }) => KINDS[kind].style ?? { color: colourOf(label) };
export const mostExpected = () => (sheet.answer?.expected ?? []).reduce((most, row) => Math.max(most, ...row), 0);

// Gives a function that brings the layers up to date.
export function layersOn(viewer) {
  const groups = new Map();

  // A mosaic has thousands of finds, so a group is made again only if what it shows has changed.
  function keep(name, inputs, make) {
    const old = groups.get(name);
    if (old?.inputs.every((each, at) => each === inputs[at])) return;
    old?.group.remove();
    groups.set(name, { inputs, group: L.layerGroup(make()).addTo(viewer.map) });
  }

  const reads = () =>
    (sheet.answer?.reads ?? [])
      .filter(([kind]) => kind in READS)
      .map(([kind, , box]) => viewer.rectangle(box, { color: READS[kind], weight: 1, opacity: 0.8 }));

  function expected() {
    const [{ expected: rows, expected_cell: cell }, most] = [sheet.answer, mostExpected()];
    return [viewer.heat(rows.map((row) => row.map((each) => each / Math.max(most, HOT))), [0, 0, rows.length * cell, rows[0].length * cell])];
  }

  const find = ({ box, label, probability }) =>
    viewer.rectangle(box, { color: colourOf(label), dashArray: "6 4", ...(probability > 0.5 ? {} : { weight: 1, opacity: 0.8 }) });

  function selection(mark, found) {
    const { box } = mark ?? found;
    const words = found ? `${className(found.label)}? ${percent(found.probability)}` : mark.label ? className(mark.label) : KINDS[mark.kind].name;
    const handle = { radius: 4.5, color: "#111", weight: 1, fillColor: "#fff", fillOpacity: 1, interactive: false };
    const light = viewer.rectangle(box, { color: "#fff", weight: 1, fill: true, fillOpacity: 0.15 });
    return [light, viewer.tag(box, words, "selected"), ...(mark ? cornersOf(box).map((at) => L.circleMarker(at, handle)) : [])];
  }

  return () => {
    const { answer, marks, shows, selected } = sheet;
    const [mark, found] = [selectedMark(), selectedFind()];
    keep("expected", [answer, shows.expected], () => (shows.expected && mostExpected() ? expected() : []));
    keep("reads", [answer, shows.reads], () => (shows.reads ? reads() : []));
    keep("finds", [answer, shows.finds, shows.doubtful], () => shownFinds().map(find));
    keep("marks", [marks], () => boxedMarks().map((each) => viewer.rectangle(each.box, styleOf(each))));
    keep("selection", [marks, selected, found], () => (mark?.box || found ? selection(mark, found) : []));
  };
}

// Clockwise from the top left.
export const cornersOf = ([top, left, height, width]) => [
  [top, left],
  [top, left + width],
  [top + height, left + width],
  [top + height, left],
];
