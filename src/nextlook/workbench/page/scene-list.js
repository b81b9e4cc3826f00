// The list of scenes, with a filter.
import { get, latestOnly } from "./api.js";
import { choice, h, many, number, openDialog, refill } from "./dom.js";
import { commit, newMark } from "./edits.js";
import { icon } from "./icons.js";
import { showImport } from "./import.js";
import { notify } from "./notices.js";
import { sheet } from "./sheet.js";
import { className, model, pictureOf, project } from "./store.js";

const AT_ONCE = 100;

const isLabelled = ({ marks, whole }) => marks.object || marks.done || marks.empty || whole.label || whole.done || whole.empty;
const isHeld = ({ marks, whole }) => marks.held || whole.held;

const FILTERS = {
  all: ["All scenes", () => true],
  unlabelled: ["Not labelled", (scene) => !isLabelled(scene)],
  labelled: ["Labelled", isLabelled],
  found: ["With finds", ({ id }) => view.found[id]],
  held: ["Held out", isHeld],
};

const view = { text: "", filter: "all", most: AT_ONCE, found: {}, foundBy: null };
export const sceneList = h("aside.scenes", { "aria-label": "Scenes" });

export const listedScenes = () =>
  [...project.scenes.values()].filter((each) => each.name.toLowerCase().includes(view.text.toLowerCase()) && FILTERS[view.filter][1](each));

export function filterScenes(fields) {
  Object.assign(view, { most: AT_ONCE }, fields);
  drawSceneList();
}

const loadFound = latestOnly(async (round) => (round ? get(`rounds/${round.id}/scenes`) : {}));

export function drawSceneList() {
  const by = `${model()?.id} ${model()?.searched}`;
  if (by !== view.foundBy) {
    view.foundBy = by;
    loadFound(model()).then((found) => found && filterScenes({ found, most: view.most }));
  }
  const listed = listedScenes();
  const most = Math.max(view.most, listed.findIndex(({ id }) => id === sheet.scene) + 1);
  const more = h("li", h("button", { onclick: () => filterScenes({ most: most + AT_ONCE }) }, "Show more"));
  refill(
    sceneList,
    h(
      "header",
      h("input", { type: "search", placeholder: "Search by name", "aria-label": "Search by name", oninput: (event) => filterScenes({ text: event.target.value }) }),
      h(".row", choice("Which scenes", view.filter, Object.entries(FILTERS).map(([name, [words]]) => [name, words]), (filter) => filterScenes({ filter })), h("small", number(listed.length))),
    ),
    h("ul", listed.slice(0, most).map(row), listed.length > most && more, !listed.length && h("li.hint", "No scene fits. Clear the search, or show all scenes.")),
    h("footer", h("button", { onclick: showImport }, icon("import"), "Import"), h("button", { onclick: showLabelAll }, "Label all…")),
  );
}

function row(scene) {
  const { id, name, marks, whole } = scene;
  const facts = [
    whole.label && className(whole.label),
    marks.object && many(marks.object, "box", "boxes"),
    whole.empty ? "empty" : whole.done && "done",
    !whole.done && view.found[id] && `${number(view.found[id])} found`,
  ];
  const picture = h("img", { key: id, src: pictureOf(id, "crop", { side: 128 }), alt: "", loading: "lazy", fetchpriority: "low" });
  const words = h("span", h("b", h("bdi", name)), h("small", facts.filter(Boolean).join(" · ") || "not labelled"));
  const lock = isHeld(scene) && h("i", { title: "Held out", role: "img", "aria-label": "Held out" }, icon("held"));
  return h("li", h("a", { href: `#label/${id}`, title: name, "aria-current": id === sheet.scene }, picture, words, lock));
}

// A folder of good parts gets its one label in this way.
function showLabelAll() {
  const scenes = listedScenes().filter((scene) => !isLabelled(scene));
  async function label({ id, name }) {
    dialog.close();
    const changes = scenes.map((scene) => ({ before: null, after: newMark({ scene: scene.id, kind: "label", label: id }) }));
    if (await commit(changes)) notify(`${many(scenes.length, "scene")} labelled ${name}. Ctrl+Z undoes that.`);
  }
  const lacking = !scenes.length ? "Every listed scene already has a label." : !project.classes.length && "Make a class first, such as good.";
  const dialog = openDialog(
    "Label all the listed scenes",
    h("p", lacking || `Choose the class of the ${many(scenes.length, "listed scene")} without a label. To label fewer, search the list first.`),
    !lacking && h(".row.wraps", project.classes.map((each) => h("button", { onclick: () => label(each) }, each.name))),
  );
}
