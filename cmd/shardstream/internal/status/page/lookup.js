import { ask, el, note, show, table } from "./dom.js";
import { plural } from "./format.js";

const form = document.getElementById("lookup");
const index = document.getElementById("index");
const limit = 20;
let columnsOf = {};
let orderOf = {};

export function showIndexes(indexes, orders) {
  if (JSON.stringify([indexes, orders]) === JSON.stringify([columnsOf, orderOf]) && index.length > 0) return;
  columnsOf = indexes;
  orderOf = orders;
  show("index", Object.keys(indexes).map((name) => el("option", {}, name)));
  form.hidden = index.length === 0;
  show("matches", note(form.hidden ? "This pipeline has no index." : "Find the rows that have a key, whichever shard holds them."));
  showKeyFields();
}

const field = (name, label) => el("input", { name, placeholder: label, "aria-label": label, autocomplete: "off" });

function showKeyFields() {
  const sorted = Object.hasOwn(orderOf, index.value) && orderOf[index.value];
  show("keys", [
    ...(columnsOf[index.value] ?? []).map((column) => field("key", column)),
    ...(sorted ? [
      field("gte", `${sorted} from`), field("lte", `${sorted} up to`), field("prefix", `${sorted} starts with`),
      el("select", { name: "order", "aria-label": "Order" },
        el("option", { value: "asc" }, "Ascending"), el("option", { value: "desc" }, "Descending")),
    ] : []),
  ]);
}

const pairs = (values) =>
  Object.entries(values ?? {}).map(([name, value]) => `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`).join(" ");

async function lookUp() {
  const given = [...new FormData(form)].filter(([name, value]) => name === "key" || value !== "");
  const query = new URLSearchParams([...given, ["limit", limit]]);
  const response = await ask(`v1/indexes/${encodeURIComponent(index.value)}/lookup?${query}`);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  const rows = answer.matches.map((match) => [match.shard, `${match.table ?? ""} ${pairs(match.key)}`.trim(), pairs(match.include)]);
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
