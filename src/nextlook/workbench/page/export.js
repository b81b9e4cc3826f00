// Downloads, each with the command that gives the same.
import { get, latestOnly, request } from "./api.js";
import { h, refill } from "./dom.js";
import { icon } from "./icons.js";
import { notify } from "./notices.js";
import { hasSearched, model, project } from "./store.js";

const element = h(".page");
const view = { commands: {}, loadedFor: null };

const loadCommands = latestOnly((round) => get(`commands?after=${round}`));

// By a request of its own, so that a refusal shows in words.
async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Only a page on this machine may write to the clipboard, so the command is selected too.
async function copy(event) {
  const code = event.target.closest(".command").firstChild;
  getSelection().selectAllChildren(code);
  await navigator.clipboard?.writeText(code.textContent).then(() => notify("Copied."), () => {});
}

function row(name, title, words, folder, isReady = true) {
  const button = folder && h("button", { disabled: !isReady, onclick: () => download(`${folder}/${name}`, name) }, icon("export"), name);
  const command = h(".command", h("code", view.commands[name]), h("button.quiet", { onclick: copy, "aria-label": `Copy the command for ${name}` }, "Copy"));
  return h("li", h(".row", h("span.grows", h("b", title), h("small", words)), button), command);
}

function ofModel(round) {
  const folder = `rounds/${round.id}/exports`;
  const finds =
    round.goal === "labels"
      ? [row("answers.csv", "Answers", "A label for each scene.")]
      : [
          row("finds.csv", "CSV", "A row for each object.", folder, hasSearched(round)),
          row("finds.zip", "GeoJSON", "A file for each scene, for QGIS or QuPath.", folder, hasSearched(round)),
        ];
  return [
    h("h2", `What round ${round.id} found`),
    h("p.hint", hasSearched(round) ? "As the model gave them, without your verdicts. The commands work on new scenes too." : "These are ready once it has searched every scene."),
    h("ul.card.exports", finds),
    h("h2", "The model"),
    h("ul.card.exports", row("model.zip", `Round ${round.id}`, "The folder that every nextlook command takes as its MODEL.", folder)),
  ];
}

function update() {
  const round = model();
  if (view.loadedFor !== (round?.id ?? 0)) loadCommands((view.loadedFor = round?.id ?? 0)).then((commands) => commands && ((view.commands = commands), update()));
  const has = (kind) => project.classes.some((each) => each[kind]);
  refill(
    element,
    h("h1", "Export"),
    h("h2", "Your labels"),
    h("p.hint", has("boxes") || has("scenes") ? "What you drew, imported or accepted. They hold nothing that only a model proposed." : ["There are none yet. ", h("a", { href: "#label" }, "Label some scenes"), " first."]),
    h(
      "ul.card.exports",
      row("labels.json", "COCO", "All the boxes in one file.", "exports", has("boxes")),
      row("labels.zip", "GeoJSON", "A file of boxes for each scene, on its map if it has one.", "exports", has("boxes")),
      row("labels.csv", "Table", "The labels of whole scenes.", "exports", has("scenes")),
    ),
    round ? ofModel(round) : [h("h2", "The finds and the model"), h("p.hint", "They show here once you ", h("a", { href: "#train" }, "train a model"), ".")],
  );
}

export const exportScreen = { element, update };
