import { useMemo } from "preact/hooks";
import { orderButton } from "./actions.js";
import { find, openList, sizeOf } from "./buckets.js";
import { Canvas, treemap } from "./canvas.js";
import { bytes, plural, printable, sum, timeOfDay } from "./format.js";
import { openDrain, openPlan } from "./rebalance.js";
import { byIntervals, refresh, silence, state, update } from "./store.js";
import { button, html, shardName } from "./ui.js";

// With more shards than this, their cards are low.
const FEW_SHARDS = 4;

// contentsOf has each shard's tiles, the largest first.
function contentsOf({ shards, routes }) {
  const least = Math.max(1, sum(routes, (route) => sizeOf(route.bucket)) / routes.length / 20 || 0); // an empty bucket still gets a tile
  const contents = new Map(shards.map((shard) => [shard, []]));
  for (const { bucket, shard, state: guard, target } of routes) {
    const item = { bucket, bytes: sizeOf(bucket), weight: Math.max(least, sizeOf(bucket)) };
    contents.get(shard)?.push({ ...item, kind: guard === "FROZEN" ? "frozen" : target ? "moving" : "bucket" });
    contents.get(target)?.push({ ...item, kind: "arriving" });
  }
  return [...contents].map(([shard, items]) => {
    const owned = items.filter((item) => item.kind !== "arriving"), size = sum(owned, (item) => item.bytes);
    const partly = owned.some((item) => !state.sizes?.has(item.bucket));
    const total = plural(owned.length, "bucket") + (size > 0 ? ` · ${partly ? "at least " : ""}${bytes(size)}` : "");
    return { shard, total, items: items.sort((a, b) => b.weight - a.weight), weight: sum(items, (item) => item.weight) };
  });
}

function paintTiles(pen, tiles, width, height, color) {
  pen.strokeStyle = color("wait");
  pen.setLineDash([4, 3]);
  // A bucket that moves is drawn last, and large enough to be seen among thousands.
  for (const t of [...tiles.filter((t) => t.kind === "bucket"), ...tiles.filter((t) => t.kind !== "bucket")]) {
    const gap = Math.min(2, t.w / 5, t.h / 5), least = t.kind === "bucket" ? 0 : 6;
    const w = Math.max(least, t.w - gap), h = Math.max(least, t.h - gap), x = Math.min(t.x, width - w), y = Math.min(t.y, height - h);
    pen.fillStyle = color(t.kind === "arriving" ? "wait-back" : t.kind);
    pen.fillRect(x, y, w, h);
    if (t.kind === "arriving") pen.strokeRect(x + 0.5, y + 0.5, w - 1, h - 1);
    if (h < 18 || w < 14) continue;
    pen.fillStyle = color("ink");
    for (const [i, line] of [printable(t.bucket), ...(t.bytes > 0 && h >= 36 ? [bytes(t.bytes)] : [])].entries()) {
      if (pen.measureText(line).width > w - 7) break;
      pen.globalAlpha = i ? 0.7 : 1;
      pen.fillText(line, x + 5, y + 5 + 15 * i);
    }
    pen.globalAlpha = 1;
  }
  return tiles;
}

// One scale holds for all shards: the fullest fills its canvas.
function Shard({ shard, total, items, weight, fullest }) {
  const { buckets: copies, refused } = state.status.old_copies.find((old) => old.shard === shard) ?? {}, down = silence(shard);
  const paint = (pen, width, height, color) => paintTiles(pen, treemap(items, (width * weight) / fullest, height), width, height, color);
  return html`<div class=${down ? "card shard down" : "card shard"}>
    <div class="heading apart">
      <h3>${shardName(shard)}${state.servers.closed.includes(shard) && html` <span class="tag">closed</span>`}</h3>
      <p class="dim">${down ? "does not answer" : total}</p>
    </div>
    <${Canvas} label=${`${shard}: ${total}`} paint=${paint} inputs=${[items]} />
    <div class="heading apart">
      <p class="dim">${copies > 0 && plural(copies, "old copy", "old copies")}</p>
      <div class="buttons">
        ${copies > 0 && orderButton({ action: "cleanup", shard })}
        ${refused > 0 && orderButton({ action: "force_cleanup", shard })}
        ${button("Buckets", () => openList("", shard))}
        ${state.status.shards.length > 1 && !state.run?.live && button("Drain", () => openDrain(shard))}
      </div>
    </div>
  </div>`;
}

export function Shards() {
  const { status, sizes, measuredAt, measuring } = state;
  const contents = useMemo(() => (status ? contentsOf(status) : []), [status, sizes]), fullest = Math.max(...contents.map(({ weight }) => weight));
  return html`<section>
    <div class="heading">
      <h2>Shards</h2>
      <p class="legend">
        <span class="key moving" />moving <span class="key arriving" />arriving <span class="key frozen" />frozen
        <span id="scale">${sizes ? `area shows size at ${timeOfDay(measuredAt)}` : "sizes are not known yet"}</span>
      </p>
      <form id="find" onSubmit=${(event) => (event.preventDefault(), find(event.target.elements.bucket.value))}>
        <input name="bucket" placeholder="Find a bucket" aria-label="Find a bucket" autocomplete="off" />
      </form>
      ${button("All buckets", () => openList(""))}
      <button disabled=${measuring} onClick=${() => (update({ measuring: true }), refresh.sizes())}>Measure</button>
      ${!state.run?.live && button("Plan a rebalance", openPlan)}
    </div>
    <div id="shards" class=${contents.length > FEW_SHARDS ? "many" : null}>
      ${contents.map((content) => html`<${Shard} key=${content.shard} fullest=${fullest} ...${content} />`)}
    </div>
  </section>`;
}

function slotsOf(bucket) {
  const [lo, hi] = bucket.split("..");
  return (hi || 65536) - (lo || 0);
}

// Keys is the key space from its lowest key to its highest. Routes come in that order.
export function Keys() {
  if (!byIntervals()) return null;
  const { shards, routes, bucket_by } = state.status, sized = routes.every((route) => state.sizes?.has(route.bucket));
  const shardColor = (shard) => `hsl(${(215 + 137.5 * shards.indexOf(shard)) % 360} 60% 60% / 55%)`;
  const weightOf = ({ bucket }) => (bucket_by === "hash" ? slotsOf(bucket) : sized ? sizeOf(bucket) : 1);
  function paint(pen, width, height, color) {
    const least = Math.max(1, sum(routes, weightOf)) / routes.length / 10; // an empty bucket can still be picked
    const scale = width / sum(routes, (route) => Math.max(least, weightOf(route)));
    let x = 0;
    return routes.map((route) => {
      const w = scale * Math.max(least, weightOf(route)), inner = w - Math.min(2, w / 5);
      pen.fillStyle = shardColor(route.shard);
      pen.fillRect(x, 0, inner, height);
      pen.fillStyle = color(route.state === "FROZEN" ? "frozen" : "moving");
      if (route.state !== "ACTIVE") pen.fillRect(x, height - 7, Math.max(3, inner), 7);
      pen.fillStyle = color("ink");
      [route.shard, printable(route.bucket)].forEach((line, n) => w > 14 && pen.measureText(line).width < w - 8 && pen.fillText(line, x + 4, 5 + 15 * n));
      return { bucket: route.bucket, x: (x += w) - w, y: 0, w, h: height };
    });
  }
  return html`<section id="keys">
    <div class="heading">
      <h2>Keys</h2>
      <p class="legend">
        ${shards.map((shard) => html`<span class="key" style=${{ background: shardColor(shard) }} />${shardName(shard)} `)}
        · width shows ${bucket_by === "hash" ? "slots" : sized ? "size" : "nothing until sizes are known"}
      </p>
    </div>
    <${Canvas} id="strip" label=${`The key space, in ${plural(routes.length, "bucket")}`} paint=${paint} inputs=${[state.status, state.sizes]} />
  </section>`;
}
