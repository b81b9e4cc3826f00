// The panels beside the viewer, but for the classes.
import { heatRamp } from "../viewer/viewer.js";
import { choice, h, kbd, number, percent, swatch } from "./dom.js";
import { KINDS, mostExpected, READS } from "./layers.js";
import { change, deleteMark, judgeSelected, selectedFind, selectedMark, setWhole, sheet, wholeMark } from "./sheet.js";
import { className, colourOf, model, project } from "./store.js";

const ORIGINS = { drawn: () => "Drawn here", imported: () => "Imported", reviewed: (round) => `Your verdict on a find of round ${round}` };

const tick = (words, checked, set, ...more) =>
  h("label.tick", h("input", { type: "checkbox", checked: !!checked, onchange: (event) => set(event.target.checked) }), h("span", words), more);

export function selectionPanel() {
  const [mark, found] = [selectedMark(), selectedFind()];
  const size = ({ box }) => `${number(box[3])} × ${number(box[2])} px`;
  if (found) {
    const button = (style, verdict, words, key) => h(`button.${style}`, { onclick: () => judgeSelected(verdict) }, words, kbd(key));
    const words = h("span", h("b", `${className(found.label)}?`), h("small", `Proposed by the model, at ${percent(found.probability)}`));
    return h(".selection", words, button("danger", "reject", "Reject", "X"), button("affirm", "accept", "Accept", "A"));
  }
  if (!mark?.box) return null;
  const words = h("span", h("b", mark.label ? className(mark.label) : KINDS[mark.kind].name), h("small", `${ORIGINS[mark.origin](mark.round)} · ${size(mark)}`));
  return h(".selection", words, h("button.danger", { onclick: () => deleteMark(mark) }, "Delete"));
}

export function scenePanel() {
  const said = wholeMark("label", "empty");
  const options = [["", "No label"], ...project.classes.map(({ id, name }) => [id, name]), ["empty", "Empty: nothing here"]];
  const label = (value) => setWhole(["label", "empty"], value && (value === "empty" ? { kind: "empty" } : { kind: "label", label: +value }));
  const flag = (kind, words) => tick(words, wholeMark(kind), (is) => setWhole([kind], is && { kind }));
  return h(
    "section",
    h("h3", "The whole scene"),
    choice("The scene's label", said ? (said.label ?? "empty") : "", options, label),
    flag("done", "Done: every object is boxed"),
    flag("held", "Held out, to test the models"),
    wholeMark("ignore") && flag("ignore", "Left out of training"),
  );
}

export function modelPanel() {
  const { answer, shows } = sheet;
  const section = (...content) => h("section", h("h3", model() ? `Model of round ${model().id}` : "Model"), content);
  if (!model()) return section(h("p.hint", "Once you ", h("a", { href: "#train" }, "train"), " one, its finds show here."));
  if (!answer) return section(h("p.hint", "It has not searched this scene yet."));
  if (answer.fault) return section(h("p.hint", `It would not judge this scene: ${answer.fault}`));
  const layer = (name, words, key) => tick(words, shows[name], (is) => change({ shows: { ...shows, [name]: is } }), key);
  const reads = layer("reads", answer.whole ? "Reads" : `Reads: ${percent(answer.pixels_read)} of the pixels`, swatch(READS.search, "outline"));
  if (answer.whole) return section(h("p", "It says ", h("b", className(answer.whole.label)), `, at ${percent(answer.whole.probability)}.`), reads);
  const count = ({ label, found, low, high }) =>
    h("tr", h("th", { scope: "row" }, swatch(colourOf(label)), className(label)), h("td", number(found)), h("td", low === null ? "–" : low === high ? number(low) : `${number(low)} to ${number(high)}`));
  const scan = h("th", { title: "What a scan of every pixel would count, at 95%" }, "In a full scan");
  const most = mostExpected();
  return section(
    h("table.counts", h("thead", h("tr", h("td"), h("th", "Found"), scan)), h("tbody", answer.counts.toSorted((one, other) => one.label - other.label).map(count))),
    answer.is_partial && h("p.hint", "Part of the scene could not be read, and is not counted."),
    layer("finds", "Finds to review", swatch("var(--text)", "dashed")),
    layer("doubtful", "Doubtful finds", swatch("var(--quiet)", "dashed")),
    reads,
    layer("expected", "Expected gain", h("span.ramp", { style: `background: ${heatRamp}` })),
    shows.expected && h("p.hint", most ? `How many objects another read would find there: up to ${+most.toPrecision(2)}.` : "It expects nothing more here."),
  );
}

// `display` is { bands, black, white }.
export function displayPanel(display, set) {
  const { bands: count, shown, size, type } = sheet.facts;
  const bands = display.bands ?? shown;
  const options = Array.from({ length: count }, (_, at) => [at, `Band ${at + 1}`]);
  const band = (name, at) => choice(name, bands[at], options, (value) => set({ bands: bands.with(at, +value) }));
  const mode = choice("Colours", bands.length, [[3, "Red, green and blue"], [1, "One band, in grey"]], (value) =>
    set({ bands: [0, 1, 2].slice(0, +value).map((at) => Math.min(at, count - 1)) }),
  );
  const slider = (name, words, min, max) =>
    h("label.slider", words, h("input", { type: "range", min, max, step: 0.01, value: display[name], oninput: (event) => set({ [name]: +event.target.value }) }));
  return h(
    "section",
    h("h3", "Display"),
    count > 1 && [mode, h(".row", (bands.length > 1 ? ["Red", "Green", "Blue"] : ["Grey"]).map(band))],
    slider("black", "Black", -0.5, 1),
    slider("white", "White", 0, 1.5),
    h(".row", h("small.grows", `${number(size[1])} × ${number(size[0])} px, ${type}`), h("button", { onclick: () => set({ bands: null, black: 0, white: 1 }) }, "Reset")),
  );
}
