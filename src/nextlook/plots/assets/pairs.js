// Which method leads after a given glimpse, and by how much over each other one.
const signed = (fraction) => `${fraction < 0 ? "−" : "+"}${Math.abs(100 * fraction).toFixed(2)}`;

// A model that reads just once stands against every glimpse of the others.
const entryAt = (values, step) => (values.length === 1 ? values[0] : values[step]);

function leadOf(first, second, step) {
  const pair = data.pairs.differences.find((each) => [first, second].every((name) => name === each.first || name === each.second));
  const [difference, interval] = [entryAt(pair.difference, step), entryAt(pair.interval, step)];
  const [lead, low, high] = pair.first === first ? [difference, ...interval] : [-difference, -interval[1], -interval[0]];
  return { lead, low, high, isClear: low > 0 || high < 0 };
}

function pairCell(first, second, step) {
  if (first === second) return html("td");
  const { lead, low, high, isClear } = leadOf(first, second, step);
  const figure = html("span", { class: isClear ? (lead > 0 ? "right" : "wrong") : "" }, signed(lead));
  return html("td", {}, figure, html("small", {}, `${signed(low)} to ${signed(high)}`));
}

function verdictAt([best, next], step) {
  if (!next) return "";
  const { lead, low, high, isClear } = leadOf(best.name, next.name, step);
  const judged = isClear ? "more than chance would explain" : "within chance";
  return `After ${step + 1} glimpse(s), ${best.name} is the best glimpse method. Its lead over ${next.name} is ${signed(lead)} points (${signed(low)} to ${signed(high)}), which is ${judged}.`;
}

function showPairs(step) {
  const present = data.pairs.methods.filter((each) => entryAt(each.accuracy, step) !== undefined);
  const ranked = present.sort((one, other) => entryAt(other.accuracy, step) - entryAt(one.accuracy, step));
  const headings = ["Method", "Accuracy (%)", ...ranked.map(({ name }) => `minus ${name}`)];
  const rows = ranked.map(({ name, accuracy }) => {
    const own = html("td", {}, (100 * entryAt(accuracy, step)).toFixed(2));
    return html("tr", {}, html("th", { scope: "row" }, name), own, ...ranked.map((other) => pairCell(name, other.name, step)));
  });
  const header = html("thead", {}, html("tr", {}, ...headings.map((each) => html("th", {}, each))));
  byId("pair-table").replaceChildren(header, html("tbody", {}, ...rows));
  byId("pair-verdict").textContent = verdictAt(ranked.filter((each) => !each.reads_whole), step);
  byId("after").value = step + 1;
}

if (byId("pairs")) {
  const steps = Math.max(...data.pairs.methods.map((each) => each.accuracy.length));
  byId("after").append(...Array.from({ length: steps }, (_, step) => html("option", {}, String(step + 1))));
  byId("after").onchange = ({ target }) => (showPairs(target.value - 1), address.write({ after: target.value }));
  address.follow((view) => showPairs(Math.max(1, Math.min(steps, Math.round(view.get("after")) || steps)) - 1));
}
