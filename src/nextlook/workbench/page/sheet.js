// The scene that is open for labelling: its marks, what the model made of it, and what is selected.
import { get, latestOnly } from "./api.js";
import { commit, newMark, onEdit, saving } from "./edits.js";
import { judge } from "./verdicts.js";
import { model, project } from "./store.js";

export const sheet = {
  scene: null,
  facts: null, // its size, bands and pixel size, once it has opened
  fault: null, // why it has not
  marks: [],
  answer: null,
  selected: null, // a mark's id, or a find's index
  tool: "object",
  label: null, // the class of new boxes
  shows: { finds: true, doubtful: false, reads: false, expected: false },
};

const listeners = [];
export const onSheet = (listener) => listeners.push(listener);

export function change(fields) {
  Object.assign(sheet, fields);
  listeners.forEach((listener) => listener());
}

export const boxedMarks = () => sheet.marks.filter(({ box, kind }) => box && kind !== "counted");
export const wholeMark = (...kinds) => sheet.marks.find(({ box, kind }) => !box && kinds.includes(kind));
export const selectedMark = () => sheet.marks.find(({ id }) => id === sheet.selected);
export const selectedFind = () => shownFinds().find(({ index }) => index === sheet.selected);
export const currentLabel = () => (project.classes.find(({ id }) => id === sheet.label) ?? project.classes[0])?.id;

// Those that a person has settled show as that person's marks.
export const shownFinds = () =>
  (sheet.answer?.finds ?? []).filter((each) => each.is_pending && sheet.shows[each.probability > 0.5 ? "finds" : "doubtful"]);

const fetched = latestOnly(async (scene, round) => {
  const edits = saving.edits;
  const [marks, answer] = await Promise.all([get(`scenes/${scene}/marks`), round ? get(`rounds/${round}/scenes/${scene}`) : null]);
  // An edit that was made meanwhile is not in them, and loads them again once it is saved.
  return edits === saving.edits && !saving.waiting ? { marks, answer: answer && { ...answer, round } } : undefined;
});

export async function reload() {
  const loaded = sheet.scene && (await fetched(sheet.scene, model()?.id));
  if (loaded) change(loaded);
}

export function addMark(fields) {
  const mark = newMark({ scene: sheet.scene, ...fields });
  sheet.selected = mark.id;
  return commit([{ before: null, after: mark }]);
}

export const alterMark = (mark, fields) => commit([{ before: mark, after: { ...mark, ...fields } }]);
export const deleteMark = (mark) => commit([{ before: mark, after: null }]);

// Replaces what is said of the whole scene among those kinds, or removes it.
export function setWhole(kinds, fields) {
  const [before = null, after] = [wholeMark(...kinds), fields ? newMark({ scene: sheet.scene, ...fields }) : null];
  if (before || after) commit([{ before, after }]);
}

export async function judgeSelected(verdict, label) {
  const { mark } = await judge(sheet.answer.round, { scene: sheet.scene, index: sheet.selected }, verdict, label).finally(reload);
  change({ selected: mark.id });
}

// The class of new boxes, and of whatever is selected.
export function chooseLabel(label) {
  change({ label });
  if (selectedFind()) judgeSelected("accept", label);
  else if (selectedMark()?.kind === "object" && selectedMark().label !== label) alterMark(selectedMark(), { label });
}

onEdit((changes) => {
  const own = changes.filter(({ before, after }) => (before ?? after).scene === sheet.scene);
  const gone = new Set(own.map(({ before }) => before?.id));
  change({ marks: [...sheet.marks.filter(({ id }) => !gone.has(id)), ...own.flatMap(({ after }) => after ?? [])] });
});
