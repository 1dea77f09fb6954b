import { ask, bar, el, note, show, table } from "./dom.js";
import { showFlow, slowest } from "./flow.js";
import { bytes, count, duration, percent, plural } from "./format.js";
import { showIndexes } from "./lookup.js";
import { Plot, roundTop } from "./plot.js";

const writes = new Plot("writes-plot", count, (highest) => roundTop(Math.max(10, highest)));
const lag = new Plot("lag-plot", duration, (highest) => roundTop(Math.max(2, highest)));
const wal = new Plot("wal-plot", bytes, (highest) => 2 ** Math.ceil(Math.log2(Math.max(1024, highest))));

function showVerdict(tone, text) {
  document.getElementById("verdict").className = `pill ${tone}`;
  show("verdict", text);
}

function verdictOf({ problems, shards, targets }) {
  const any = (parts, state) => parts.some((part) => part.state === state);
  if (problems.length > 0) return ["bad", plural(problems.length, "problem")];
  if (any(shards, "idle")) return ["warn", "A shard is not being read"];
  if (any(shards, "paused")) return ["warn", "A shard is paused"];
  if (any(targets, "behind")) return ["warn", "A target is behind"];
  if (any(targets, "loading")) return ["busy", "Loading a target"];
  if (targets.some((target) => target.dead_letters > 0)) return ["warn", "Dead letters"];
  if (targets.some((target) => target.duplicates)) return ["warn", "Duplicates in a unique index"];
  return ["good", "All targets are current"];
}

function showPlots({ traffic, targets, shards }) {
  const reachable = shards.filter((shard) => shard.state !== "unreachable");
  writes.add({ "all shards": traffic?.writes_per_second ?? null });
  lag.add(Object.fromEntries(targets.map((target) => [target.name, slowest(target)?.lag_seconds ?? null])));
  wal.add({ most: reachable.length > 0 ? Math.max(...reachable.map((shard) => shard.retained_wal_bytes)) : null });
}

function showHotKeys(traffic) {
  const rows = (traffic?.hot_keys ?? []).map((hot) =>
    [hot.key, hot.shard, count(hot.writes_per_second), [bar(hot.share / traffic.hot_keys[0].share), percent(hot.share)]]);
  show("hot-keys", rows.length > 0 ? table(["Key", "Shard", "Writes/s", "Share"], rows) : note(traffic ? "No writes." : "Listening…"));
}

function moveProgress(move) {
  const state = [move.phase, move.paused && "paused", !move.coordinated && "no process has the reshard role", move.waiting];
  const switched = (units) => [bar(units / Math.max(1, move.units)), `${units} of ${move.units}`];
  return table([`Move ${move.move}`, "Reads switched", "Writes switched"],
    [[state.filter(Boolean).join("; "), switched(move.reads_switched), switched(move.writes_switched)]]);
}

function showWork({ shards, move }) {
  const backfills = shards.filter((shard) => shard.backfills.length > 0).map(({ name, backfills: [first, ...queued] }) => [
    [first.table, queued.length > 0 && el("small", {}, ` +${queued.length} queued`), first.failing && el("b", { class: "bad" }, " failing"),
      first.waits_for.length > 0 && el("small", {}, ` waits for ${first.waits_for.join(", ")}`)],
    name, count(first.rows), [bar(first.percent / 100), percent(first.percent / 100)],
  ]);
  show("work",
    move && moveProgress(move),
    backfills.length > 0 ? table(["Backfill", "Shard", "Rows", "Done"], backfills) : !move && note("None is running."));
}

function showAudit({ audit, at }) {
  const ago = (time) => `${duration(Math.max(0, Math.round((new Date(at) - new Date(time)) / 1000)))} ago`;
  const doing = (view) => (view.skipped ? `waiting: ${view.skipped}` : view.percent > 0 ? [bar(view.percent / 100), percent(view.percent / 100)] : "resting");
  const rows = audit.views.map((view) => [
    [view.view, view.problem && el("b", { class: "bad" }, " needs an operator")], view.target,
    view.equal_at ? ago(view.equal_at) : "not yet", count(view.mended), doing(view),
  ]);
  show("audit", rows.length > 0 ? table(["View", "Target", "Proved equal", "Rows mended", "Now"], rows)
    : note(audit.rows_per_second > 0 ? "It has not seen a view yet." : "It is turned off."));
}

function showStatus(status) {
  const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
  for (const list of [status.shards, ...status.targets.map((target) => target.shards)]) list.sort(byName);
  document.title = `${status.name} · Shardstream`;
  show("name", status.name);
  show("updated", `as of ${new Date(status.at).toLocaleTimeString()}`);
  show("problems", status.problems.map((problem) => el("li", {}, problem)));
  show("notes", status.notes.map((text) => el("li", {}, text)));
  showVerdict(...verdictOf(status));
  showFlow(status);
  showPlots(status);
  showHotKeys(status.traffic);
  showWork(status);
  showAudit(status);
  showIndexes(status.indexes, status.index_orders);
}

async function refresh() {
  try {
    const response = await ask("v1/status");
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    showStatus(await response.json());
    document.body.classList.remove("stale");
  } catch (error) {
    showVerdict("bad", `No answer from the server: ${error.message}`);
    document.body.classList.add("stale");
  }
}

// A hidden tab asks nothing, so the server stops reading the stream for it.
for (;;) {
  await Promise.all([document.hidden || refresh(), new Promise((resume) => setTimeout(resume, 1000))]);
}
