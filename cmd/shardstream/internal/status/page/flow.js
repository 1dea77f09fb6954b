import { bar, el, show } from "./dom.js";
import { bytes, count, duration, percent, plural } from "./format.js";

const tones = { streaming: "good", current: "good", up: "good", idle: "warn", behind: "warn", loading: "busy", paused: "warn" };

const toneOf = (part) => (part.problems.length > 0 ? "bad" : tones[part.state] ?? "bad");

const pill = (part) => el("span", { class: `pill ${toneOf(part)}` }, part.stalled ? "stalled" : part.state);

// slowest gives the shard that a target is furthest behind, if it has applied a heartbeat of any.
export const slowest = (target) =>
  target.shards.filter((from) => from.lag_seconds !== null).sort((a, b) => b.lag_seconds - a.lag_seconds)[0];

export function showFlow(status) {
  const shareOf = (shard) => status.traffic?.shards[shard.name]?.share ?? 0;
  const busiest = Math.max(0.001, ...status.shards.map(shareOf));
  show("shards", status.shards.map((shard) => shardTile(shard, status.traffic && shareOf(shard), busiest)));
  show("kafka", el("div", { class: "node" },
    el("h3", {}, "Kafka", pill(status.kafka)),
    el("p", { class: "figure" }, status.traffic ? count(status.traffic.writes_per_second) : "–", el("small", {}, " writes/s")),
    el("p", { class: "faint" }, status.kafka.topic),
    el("p", { class: "faint" }, plural(status.kafka.partitions, "partition"))));
  show("targets", status.targets.map((target) => targetCard(target, status.max_staleness_seconds)));
}

function shardTile(shard, share, busiest) {
  const facts = `${shard.name}: ${shard.state}, era ${shard.era}, ${bytes(shard.lag_bytes)} not yet in Kafka`;
  const state = shard.failing ? "failing" : shard.stalled ? "stalled" : shard.state;
  return el("div", { class: `shard ${toneOf(shard)}`, title: facts },
    el("h3", {}, el("span", {}, shard.name), el("small", {}, share === undefined ? "" : percent(share))),
    bar((share ?? 0) / busiest),
    el("p", { class: "faint" },
      state !== "streaming" && el("b", {}, `${state} `),
      state !== "unreachable" && bytes(shard.retained_wal_bytes)));
}

function targetCard(target, maxStaleness) {
  const worst = slowest(target);
  const fact = (label, value, tone = "") => el("span", { class: tone }, el("small", {}, `${label} `), value);
  return el("div", { class: "node target" },
    el("h3", {}, target.name, pill(target)),
    target.state !== "unreachable" && el("p", { class: "facts" },
      fact("lag", worst ? `${duration(worst.lag_seconds)} (${worst.name})` : "–"),
      fact("backlog", count(target.backlog_records)),
      fact("dead letters", count(target.dead_letters), target.dead_letters > 0 ? "bad" : "")),
    (target.duplicates ?? []).map(({ index, keys }) => el("p", { class: "bad" }, `${index} has ${plural(keys, "duplicate key")}`)),
    el("div", { class: "cells" }, target.shards.map((from) => cell(from, maxStaleness))));
}

function cell(from, maxStaleness) {
  const lag = from.lag_seconds === null ? "not heard from" : `${duration(from.lag_seconds)} behind`;
  const [tone, views] =
    from.paused.length > 0 ? ["bad", `, paused: ${from.paused.join(", ")}`] :
    from.loading.length > 0 ? ["busy", `, loading: ${from.loading.join(", ")}`] :
    [from.lag_seconds === null || from.lag_seconds > maxStaleness ? "warn" : "good", ""];
  return el("i", { class: tone, title: `${from.name}: ${lag}${views}` });
}
