import { render } from "preact";
import { useState } from "preact/hooks";
import { poll, read } from "./api.js";
import { plural, timeOfDay } from "./format.js";
import { Finished, Moves } from "./groups.js";
import { Auto, Run } from "./rebalance.js";
import { unsettledNotes } from "./recover.js";
import { Keys, Shards } from "./shards.js";
import { byIntervals, onUpdate, refresh, state, unsettled, update } from "./store.js";
import { html, note, Note } from "./ui.js";

function Top() {
  const { status, live, problems, servers: { outdated, outdated_remedy, configured_at } } = state;
  const stale = problems.has("moves"), gone = [...problems.values()].find((error) => error.code === 0);
  const silent = gone ? [] : state.servers.silent, faults = unsettled();
  const down = silent.length > 3 ? plural(silent.length, "server") : silent.map(({ server }) => server).join(", ");
  // A server that is down is the cause of the other failures.
  const failures = gone ? [{ problem: gone.problem, remedy: "see that it runs; this page keeps trying" }]
    : down ? [] : [...problems].map(([what, error]) => ({ ...error, problem: `Cannot read the ${what}: ${error.problem}` }));
  const shown = new Set([outdated, ...(status?.undriven ?? []), ...[...silent, ...faults].map(({ problem }) => problem)]);
  return html`<div id="top">
    <header>
      <h1>bucketshift</h1>
      <p id="summary">${status && [plural(status.shards.length, "shard"), plural(status.routes.length, "bucket"), plural(live?.live_buckets ?? 0, "live move")].join(" · ")}</p>
      <p id="configured" class="dim">${configured_at && `configuration of ${timeOfDay(configured_at)}`}</p>
      <p id="link" role="status" class=${live && !stale && !down ? "live" : null}>${stale ? "out of date" : down ? `${down} down` : live ? "live" : "connecting"}</p>
    </header>
    <div id="notices" role="alert">
      ${unsettledNotes(faults)}
      ${[...silent, ...(outdated ? [{ problem: outdated, remedy: outdated_remedy }] : []), ...failures].map((cause) => html`<${Note} bad cause=${cause} />`)}
      ${status?.warnings.filter((warning) => !shown.has(warning)).slice(0, 20).map((warning) => note(warning))}
    </div>
  </div>`;
}

function Page() {
  const [, redraw] = useState();
  onUpdate(() => redraw({}));
  return html`
    <${Top} />
    <main class=${state.problems.has("moves") ? "stale" : null}><${Keys} /><${Shards} /><${Run} /><${Moves} /><${Auto} /><${Finished} /></main>
    <div>${state.dialogs.map(({ Component, key, props }) => html`<${Component} key=${key} ...${props} />`)}</div>`;
}

render(html`<${Page} />`, document.body);

// What is cheap to ask for is polled often, and brings forward what is not.
const changed = (before, now, summary) => JSON.stringify(before && summary(before)) !== JSON.stringify(summary(now));
const routing = (groups) => groups.map((g) => [g.id, g.phase === "queued", g.moved, g.live_buckets, g.members.map((m) => [m.phase === "done", m.copy_kept, m.count])]);

poll("moves", 1, async () => {
  const live = await read("groups", {}, { patience: 10_000 });
  if (changed(state.live, live, (list) => routing(list.groups))) refresh.routes();
  if (changed(state.live, live, (list) => [list.last_event, list.live_buckets])) refresh["finished moves"](), refresh.rebalance();
  if (state.run?.live) refresh.rebalance();
  return { live };
});

poll("servers", 2, async () => {
  const servers = await read("servers", {}, { patience: 10_000 });
  const before = state.servers.configured_at ? state.servers : servers;
  if (changed(before, servers, (s) => [s.silent.map(({ server }) => server), s.outdated, s.configured_at])) {
    state.measuring ||= state.problems.has("sizes") && servers.silent.length === 0; // the server keeps a failure for a while
    for (const what of ["routes", "sizes", "finished moves"]) refresh[what]();
  }
  if (servers.unsettled.length + (state.status?.unsettled.length ?? 0) > 0) refresh.routes();
  return { servers };
});

poll("finished moves", 30, async () => {
  const ended = (await read("groups", { ended: "" })).groups;
  if (changed(state.ended, ended, routing)) refresh.routes();
  return { ended };
});

poll("routes", 30, async () => {
  const status = await read("status", { brief: "" });
  if (byIntervals() && state.sizes && status.routes.some((route) => !state.sizes.has(route.bucket))) refresh.sizes();
  return { status };
});

poll("sizes", 120, async () => {
  const fresh = state.measuring ? "" : undefined;
  const { buckets, measured_at } = await read("sizes", { fresh }).finally(() => fresh === "" && update({ measuring: false }));
  return { sizes: new Map(buckets.map((size) => [size.bucket, size])), measuredAt: measured_at };
});

poll("rebalance", 10, () => read("rebalance", { brief: "" }));

poll("auto", 5, async () => {
  const auto = await read("auto");
  if (state.auto && changed(state.auto, auto, ({ decisions }) => decisions.at(-1)?.at)) refresh.routes();
  return { auto };
});
