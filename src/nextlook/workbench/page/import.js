// The dialog for annotations that already exist.
import { send } from "./api.js";
import { h, many, openDialog, refill } from "./dom.js";
import { remember } from "./edits.js";
import { refresh } from "./store.js";

export function showImport() {
  const outcome = h(".outcome", { role: "status" });
  const files = h("input", { type: "file", name: "files", multiple: true, required: true, "aria-label": "Files of boxes" });

  async function run(path, content) {
    refill(outcome, h("p", "Importing…"));
    try {
      const { added, format, left_out } = await send(path, content);
      if (added.length) remember(added.map((after) => ({ before: null, after })));
      const count = (...kinds) => added.filter(({ kind }) => kinds.includes(kind)).length;
      const words = path.endsWith("boxes") ? `${many(count("object"), "new box", "new boxes")}, read as ${format}` : many(count("label", "empty"), "new label");
      refill(outcome, h("p.good", `Imported ${words}.`), left_out.map((each) => h("p.hint", `Left out ${each}.`)));
      refresh();
    } catch (error) {
      refill(outcome, h("p.bad", error.message));
    }
  }

  const submit = (event) => (event.preventDefault(), run("imports/boxes", new FormData(event.target)));
  openDialog(
    "Import annotations",
    h("h3", "Boxes"),
    h("p.hint", "COCO, YOLO, Pascal VOC, CVAT, Label Studio, labelme, QuPath, GeoJSON, masks or a table. Choose the files, or one .zip."),
    h(
      "form.stack",
      { onsubmit: submit },
      files,
      h("label", h("input", { type: "checkbox", name: "done", value: "true" }), "Each scene that has a box is fully boxed"),
      h(".row", h("button.primary", "Import boxes")),
    ),
    h("h3", "Labels of whole scenes"),
    h("p.hint", "If your folder has a folder for each class, or a table of labels. Any test split is held out."),
    h(".row", h("button", { onclick: () => run("imports/labels") }, "Take the folder's labels")),
    outcome,
  );
}
