import { ask, el, note, show, table } from "./dom.js";
import { plural } from "./format.js";

const form = document.getElementById("lookup");
const index = document.getElementById("index");
const limit = 20;
let columnsOf = {};

export function showIndexes(indexes) {
  if (JSON.stringify(indexes) === JSON.stringify(columnsOf) && index.length > 0) return;
  columnsOf = indexes;
  show("index", Object.keys(indexes).map((name) => el("option", {}, name)));
  form.hidden = index.length === 0;
  show("matches", note(form.hidden ? "This pipeline has no index." : "Find the rows that have a key, whichever shard holds them."));
  showKeyFields();
}

function showKeyFields() {
  show("keys", (columnsOf[index.value] ?? []).map((column) =>
    el("input", { name: "key", placeholder: column, "aria-label": column, autocomplete: "off" })));
}

const pairs = (values) =>
  Object.entries(values ?? {}).map(([name, value]) => `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`).join(" ");

async function lookUp() {
  const query = new URLSearchParams([...new FormData(form), ["limit", limit]]);
  const response = await ask(`v1/indexes/${encodeURIComponent(index.value)}/lookup?${query}`);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  const rows = answer.matches.map((match) => [match.shard, pairs(match.key), pairs(match.include)]);
  const found = rows.length === 0 ? "No row has this key." : `${answer.next ? "The first " : ""}${plural(rows.length, "row")}.`;
  return [
    rows.length > 0 && table(["Shard", "Row", "Included"], rows),
    note(answer.complete ? found : `${found} The index is loading or behind, so there may be more.`),
  ];
}

index.addEventListener("change", showKeyFields);
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  show("matches", await lookUp().catch((error) => el("p", { class: "bad" }, error.message)));
});
