// The list of classes, in which they are made, chosen, renamed and deleted.
import { send } from "./api.js";
import { h, kbd, number, openDialog, refill, swatch } from "./dom.js";
import { icon } from "./icons.js";
import { change, chooseLabel, currentLabel } from "./sheet.js";
import { colourOf, project, refresh } from "./store.js";

export function classesPanel() {
  const row = (each, at) =>
    h(
      "li",
      h(
        "button.pick",
        { "aria-pressed": each.id === currentLabel(), title: each.name, onclick: () => chooseLabel(each.id) },
        swatch(colourOf(each.id)),
        h("span.name", each.name),
        h("small", { title: "Boxes and scenes" }, number(each.boxes + each.scenes)),
        at < 9 && kbd(at + 1),
      ),
      h("button.quiet", { "aria-label": `Rename or delete ${each.name}`, title: "Rename or delete", onclick: () => showClass(each) }, icon("edit")),
    );
  const name = h("input", { id: "new-class", placeholder: "New class", "aria-label": "New class", maxlength: 80, required: true, autocomplete: "off" });
  return h(
    "section",
    h("h3", "Classes"),
    h("ul.classes", project.classes.map(row), !project.classes.length && h("li.hint", "Name what you are looking for, such as ship.")),
    h("form.row", { onsubmit: addClass }, name, h("button", "Add")),
  );
}

async function addClass(event) {
  event.preventDefault();
  const [input] = event.target;
  const { id } = await send("classes", { name: input.value });
  input.value = "";
  input.blur();
  await refresh();
  change({ label: id, selected: null });
}

function showClass({ id, name }) {
  const [input, outcome] = [h("input", { value: name, "aria-label": "Name", required: true, autofocus: true }), h(".outcome")];
  const attempt = (content, method) =>
    send(`classes/${id}`, content, method).then(
      () => (dialog.close(), refresh()),
      (error) => refill(outcome, h("p.bad", { role: "alert" }, error.message)),
    );
  const rename = (event) => (event.preventDefault(), attempt({ before: name, name: input.value }, "PUT"));
  const remove = h("button.danger", { type: "button", onclick: () => attempt({}, "DELETE") }, "Delete");
  const dialog = openDialog("Class", h("form.row", { onsubmit: rename }, input, h("button.primary", "Rename"), remove), outcome);
}
