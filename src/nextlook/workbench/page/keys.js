// The list of keys.
import { h, openDialog } from "./dom.js";

const KEYS = {
  Label: [
    ["V B", "Move, or draw a box"],
    ["D E I H", "Draw an area that is done, empty, ignored or held out"],
    ["1 … 9", "Choose a class, or change the selected box's"],
    ["Enter", "Put a box in the middle of the view"],
    [", .", "Select the previous or the next box"],
    ["← ↑ ↓ →", "Move the selected box, or the view. With Shift, resize the box."],
    ["Delete", "Delete the selected box"],
    ["A X", "Accept or reject the selected find"],
    ["P N", "The previous or the next scene"],
    ["Space", "Hold it to drag the view with any tool"],
    ["+ − F", "Zoom, or show the whole scene"],
  ],
  Review: [
    ["A X", "Accept or reject. So do → and ←."],
    ["1 … 9", "Accept as that class"],
    ["S", "Not sure: training ignores that place"],
    ["W", "See more of the surroundings"],
  ],
  Anywhere: [["Ctrl Z", "Undo. With Shift, redo."]],
};

export function showKeys() {
  const row = ([keys, words]) => [h("dt", keys.split(" ").map((key) => (key === "…" ? key : h("kbd", key)))), h("dd", words)];
  openDialog("Keys", Object.entries(KEYS).map(([title, rows]) => [h("h3", title), h("dl.keys", rows.map(row))]));
}
