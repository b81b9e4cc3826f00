// Saving edits, in order, and undoing them. An edit is a list of changes { before, after } of marks.
import { send } from "./api.js";
import { complain, notify } from "./notices.js";
import { refresh } from "./store.js";

const REMEMBERED = 200;

// This tab's own, which outlasts a reload.
const history = JSON.parse(sessionStorage.getItem("history")) ?? { undo: [], redo: [] };
const listeners = [];
let line = Promise.resolve();

export const saving = { waiting: 0, edits: 0 };
export const can = (way) => history[way].length > 0;

// A listener gets the changes as they are made, and none once they are saved or refused.
export const onEdit = (listener) => listeners.push(listener);
const announce = (changes = []) => listeners.forEach((listener) => listener(changes));

export function newMark(fields) {
  const id = [...crypto.getRandomValues(new Uint32Array(3))].map((each) => each.toString(36)).join("");
  return { id, box: null, label: null, origin: "drawn", round: null, count: null, ...fields };
}

// For changes that the server made itself, such as a verdict's.
export function remember(changes) {
  push("undo", changes);
  history.redo = [];
  keep();
}

// Gives whether they were saved.
export const commit = (changes) => save(changes, () => remember(changes));

export async function step(way) {
  await line;
  const changes = history[way].pop()?.map(({ before, after }) => ({ before: after, after: before })).reverse();
  if (!changes) return notify(`There is nothing to ${way}.`);
  keep();
  return (await save(changes, () => (push(way === "undo" ? "redo" : "undo", changes), keep()))) && changes;
}

function save(changes, then) {
  saving.waiting++;
  saving.edits++;
  announce(changes);
  line = line
    .then(() => send("edits", { changes }))
    .then(() => (then(), true), (error) => (complain(error), false))
    .finally(() => {
      saving.waiting--;
      announce();
      refresh().catch(() => {}); // the next poll says if the studio has gone
    });
  return line;
}

function push(way, changes) {
  history[way] = [...history[way], changes].slice(-REMEMBERED);
}

function keep() {
  try {
    sessionStorage.setItem("history", JSON.stringify(history));
  } catch {
    sessionStorage.removeItem("history"); // a large import does not fit, and can be undone only until a reload
  }
}

addEventListener("beforeunload", (event) => saving.waiting && event.preventDefault());
