// The screen for seeing and labelling: the list, the viewer with its tools, and the panels.
import { Viewer } from "../viewer/viewer.js";
import { get, latestOnly, request } from "./api.js";
import { classesPanel } from "./classes.js";
import { emptyState, h, refill } from "./dom.js";
import { boxInTheMiddle, drawOn, nudge, selectNext } from "./drawing.js";
import { can, onEdit, saving, step } from "./edits.js";
import { icon } from "./icons.js";
import { layersOn } from "./layers.js";
import { displayPanel, modelPanel, scenePanel, selectionPanel } from "./panels.js";
import { drawSceneList, filterScenes, listedScenes, sceneList } from "./scene-list.js";
import { change, chooseLabel, deleteMark, judgeSelected, onSheet, reload, selectedFind, selectedMark, sheet, wholeMark } from "./sheet.js";
import { asDisplayed, display, model, pictureOf, project } from "./store.js";

const TOOLS = {
  move: ["Move", "v", "Drag to move the view. Pick a box to change it."],
  object: ["Box", "b", "Drag around an object. Hold Space to move the view."],
  done: ["Done", "d", "Drag around an area in which you have boxed every object."],
  empty: ["Empty", "e", "Drag around an area that holds no object."],
  ignore: ["Ignore", "i", "Drag around an area that training should not learn from."],
  held: ["Hold out", "h", "Drag around an area to test the models on. Then box it fully, and mark it as done."],
};
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const REPAINT_MILLISECONDS = 120;

const [bar, map, over, side] = [h(".toolbar"), h("div", { "aria-label": "The scene", role: "application" }), h(".over"), h("aside.panels")];
const stage = h(".stage", map, over);
const element = h(".labelling", sceneList, h(".middle", bar, stage), side);
let viewer, drawLayers, loadedFor, repainting;

const loadFacts = latestOnly((scene) => get(`scenes/${scene}`).then((facts) => ({ facts }), (error) => ({ fault: error.message })));

function tilesOf(scene) {
  const query = asDisplayed();
  return (level, row, column) => pictureOf(scene, `tiles/${level}/${row}/${column}`, query);
}

function setDisplay(fields) {
  Object.assign(display, fields);
  clearTimeout(repainting);
  repainting = setTimeout(() => sheet.facts && viewer.paint(tilesOf(sheet.scene)), REPAINT_MILLISECONDS);
  draw();
}

function setUp() {
  viewer = new Viewer(map);
  viewer.map.doubleClickZoom.disable();
  viewer.map.on("unreadable", ({ address }) => request(address.slice(address.indexOf("/api/") + 5))); // which says why
  drawLayers = layersOn(viewer);
  drawOn(viewer, stage);
  onSheet(draw);
  onEdit((changes) => changes.length || reload());
  if (matchMedia("(pointer: coarse)").matches) sheet.tool = "move";
}

// The address is #label, #label/held, #label/SCENE, or #label/SCENE/BOX to go to a box.
async function open(part, box) {
  if (!viewer) setUp();
  if (part === "held") filterScenes({ filter: "held" });
  const first = listedScenes().find(({ whole }) => (part === "held" ? !whole.done && !whole.empty : !whole.held));
  const scene = project.scenes.has(+part) ? +part : ((part ? first?.id : sheet.scene) ?? first?.id ?? [...project.scenes.keys()][0]);
  history.replaceState(null, "", `#label/${scene}`);
  element.classList.remove("is-listing");
  loadedFor = null;
  if (scene !== sheet.scene || !sheet.facts) {
    change({ scene, facts: null, fault: null, marks: [], answer: null, selected: null });
    sceneList.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    const opened = await loadFacts(scene);
    if (!opened) return;
    if (opened.facts && display.bands?.some((band) => band >= opened.facts.bands)) display.bands = null;
    if (opened.facts) viewer.show(opened.facts.size, opened.facts.pixel_size, tilesOf(scene));
    change(opened);
  }
  if (box && sheet.facts) {
    viewer.frame(box.split(",").map(Number));
    change({ shows: { ...sheet.shows, finds: true, doubtful: true } });
  }
}

function update() {
  const wanted = JSON.stringify([sheet.scene, project.revision, model()?.id, sheet.answer ? true : model()?.searched]);
  if (wanted !== loadedFor) reload();
  loadedFor = wanted;
  draw();
}

function goBy(count) {
  const listed = listedScenes();
  const next = listed[listed.findIndex(({ id }) => id === sheet.scene) + count];
  if (next) location.hash = `label/${next.id}`;
}

function advice() {
  if (wholeMark("held")) return "This scene is held out: no model learns from it. Box every object and mark it as done, to get figures.";
  if (!project.classes.length) return "Start by making a class. Then drag a box around a few examples of it.";
  const boxes = project.classes.reduce((sum, each) => sum + each.boxes, 0);
  if (!project.rounds.length && boxes >= 10 && sheet.tool === "object") return ["That is enough for a first round. ", h("a", { href: "#train" }, "Train a model")];
  return TOOLS[sheet.tool][2];
}

function draw() {
  const plain = (name, words, onclick, more) => h("button.quiet", { title: words, "aria-label": words, onclick, ...more }, icon(name));
  const tool = ([name, [words, key]]) =>
    h("button.quiet", { "aria-pressed": sheet.tool === name, "aria-label": words, title: `${words} (${key.toUpperCase()})`, onclick: () => change({ tool: name }) }, icon(name), h("span", words));
  refill(
    bar,
    h(".group.narrow-only", plain("list", "Scenes", () => element.classList.toggle("is-listing")), h("b", project.scenes.get(sheet.scene)?.name)),
    h(".group.kit", { role: "group", "aria-label": "Tools" }, Object.entries(TOOLS).map(tool)),
    h("small.saved", saving.waiting ? "Saving…" : "Saved"),
    h(".group", plain("undo", "Undo", () => stepAndShow("undo"), { disabled: !can("undo") }), plain("redo", "Redo", () => stepAndShow("redo"), { disabled: !can("redo") })),
    h(".group", plain("previous", "Previous scene", () => goBy(-1)), plain("next", "Next scene", () => goBy(1))),
  );
  const fault = sheet.fault && emptyState(icon("warning"), "This scene cannot be shown", sheet.fault, h("button", { onclick: () => goBy(1) }, "Next scene"));
  refill(over, fault || (sheet.facts ? (selectionPanel() ?? h("p.advice", advice())) : h("p.advice", "Opening…")));
  refill(side, classesPanel(), scenePanel(), modelPanel(), sheet.facts && displayPanel(display, setDisplay));
  Object.assign(stage.dataset, { tool: sheet.tool, open: !!sheet.facts });
  drawSceneList();
  drawLayers();
}

// Nothing is undone out of sight.
async function stepAndShow(way) {
  const scenes = ((await step(way)) || []).map(({ before, after }) => (before ?? after).scene);
  if (scenes.length && !scenes.includes(sheet.scene)) location.hash = `label/${scenes[0]}`;
}

function actionFor(key, event) {
  const [mark, found, label] = [selectedMark(), selectedFind(), /^[1-9]$/.test(key) && project.classes[key - 1]];
  const tool = Object.keys(TOOLS).find((name) => TOOLS[name][1] === key);
  const always = { n: () => goBy(1), p: () => goBy(-1), Escape: () => change({ selected: null }) };
  if (event.altKey || !sheet.facts) return event.altKey ? null : always[key];
  if (tool) return () => change({ tool });
  if (label) return () => chooseLabel(label.id);
  if (key in ARROWS) return () => (mark?.box ? nudge(viewer, ARROWS[key], event.shiftKey) : viewer.map.panBy(ARROWS[key].toReversed().map((each) => 90 * each)));
  return {
    ...always,
    ...(mark && { Delete: () => deleteMark(mark), Backspace: () => deleteMark(mark) }),
    ...(found && { a: () => judgeSelected("accept"), x: () => judgeSelected("reject") }),
    " ": () => stage.classList.add("is-panning"),
    Enter: () => boxInTheMiddle(viewer),
    ".": () => selectNext(viewer, 1),
    ",": () => selectNext(viewer, -1),
    "+": () => viewer.map.zoomIn(),
    "=": () => viewer.map.zoomIn(),
    "-": () => viewer.map.zoomOut(),
    f: () => viewer.fit(),
  }[key];
}

export const labelScreen = { element, open, update, actionFor, step: stepAndShow };
