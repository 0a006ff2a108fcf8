// Finding a bucket, and its dialog.

import { useMemo, useState } from "preact/hooks";
import { change, read } from "./api.js";
import { chosen, optionsIn } from "./controls.js";
import { estimated } from "./estimate.js";
import { bytes, fits, plural, printable, shorten, timeOfDay } from "./format.js";
import { Member } from "./groups.js";
import { recoverNote } from "./recover.js";
import { byIntervals, open, refresh, silence, state } from "./store.js";
import { button, Dialog, facts, fullName, html, Listing, name, Note, note, SHORT_NAME, useLoaded, waiting } from "./ui.js";

export const sizeOf = (bucket) => state.sizes?.get(bucket)?.bytes ?? 0;

export function sizeText(bucket) {
  const size = state.sizes?.get(bucket);
  return !size ? "not measured yet" : size.rows === 0 ? "no rows seen" : `${bytes(size.bytes)}, ${plural(size.rows, "row")}`;
}

export const openBucket = (written) => open(BucketDialog, { written });
export const openList = (search, shard) => open(ListDialog, { search, shard });

export function find(written) {
  const routes = state.status?.routes ?? [], exact = routes.some((route) => route.bucket === written) || (byIntervals() && written !== "");
  // What fits no name may be another spelling of one, which only the server knows.
  if (!exact && routes.some((route) => fits(route.bucket, written))) openList(written);
  else openBucket(written);
}

// ListDialog lists the buckets, of one shard or of all, the largest first.
function ListDialog({ search, shard, close }) {
  const routes = useMemo(() => (state.status?.routes ?? []).filter((route) => !shard || route.shard === shard).sort((a, b) => sizeOf(b.bucket) - sizeOf(a.bucket)), []);
  const cells = (route) => [
    button(name(route.bucket), () => (close(), openBucket(route.bucket)), "link"), name(route.shard),
    silence(route.shard) ? "not known" : route.target ? ["moving to ", name(route.target)] : route.state.toLowerCase(), sizeText(route.bucket),
  ];
  return html`<${Dialog} title=${shard ? ["Buckets on ", name(shard)] : "Buckets"} close=${close}>
    <${Listing} headings=${["bucket", "owner", "state", "size"]} items=${routes} cells=${cells} search=${search} />
  <//>`;
}

// splitAndMerge offers a bucket's split, and its merge with each neighbour on its shard.
function splitAndMerge({ bucket, shard }, close) {
  const { routes, bucket_by } = state.status, place = routes.findIndex((r) => r.bucket === bucket);
  const send = (path, body) => change(path, { bucket, ...body }).then(() => (close(), refresh.routes(), refresh.sizes()));
  const split = () => open(Dialog, {
    title: ["Split ", name(bucket)], label: "Split", children: html`<p>Both parts stay on this shard. No row is touched.</p>`,
    fields: html`<label>The ${bucket_by === "hash" ? "slot" : "key"} where the upper part begins <input name="at" placeholder="where it halves the size" autocomplete="off" /></label>`,
    submit: ({ at }) => send("split", { at: at.value || undefined }),
  });
  const merge = (other) => () => open(Dialog, {
    title: ["Merge ", name(bucket), " and ", name(other)], label: "Merge", children: html`<p>They become one bucket. No row is touched.</p>`,
    submit: () => send("merge", { with: other }),
  });
  const neighbours = [routes[place - 1], routes[place + 1]].filter((other) => place >= 0 && other?.shard === shard);
  return html`<div class="buttons">${button("Split", split)}${neighbours.map((other) => button(["Merge with ", name(other.bucket)], merge(other.bucket)))}</div>`;
}

const MOVE_OPTIONS = ["hold", "reversible", "force"];

function BucketDialog({ written, close }) {
  const found = useLoaded(async (signal) => {
    const bucket = byIntervals() && !written.includes("..") ? (await read("locate", { key: written }, { signal })).bucket : written;
    return read("status", { bucket }, { signal });
  }, []);
  const { shards = [], routes: [route] = [], moves = [], unsettled: [fault] = [] } = found.value ?? {};
  const bucket = route?.bucket ?? fault?.bucket ?? written, last = moves.findLast((move) => move.phase !== "cancelled");
  const closed = (shard) => state.servers.closed.includes(shard);
  const targets = route && !fault && !last?.live ? shards.filter((shard) => shard !== route.shard).sort((a, b) => closed(a) - closed(b)) : [];
  const [to = targets[0], setTo] = useState(), [estimating, setEstimating] = useState(false);

  // The quick check must have answered before the move can be confirmed. The estimate reads the bucket's rows, so it is made only on request.
  const check = useLoaded((signal) => to && read("check", { bucket, to }, { signal }), [to]);
  const preview = useLoaded((signal) => estimating && read("estimate", { bucket, to }, { signal }), [to, estimating]);
  const findings = (preview.value || check.value)?.findings.filter((f) => f.level !== "info");
  const options = optionsIn(findings).some((part) => part.option === "max_pause") ? [...MOVE_OPTIONS, "max_pause"] : MOVE_OPTIONS;
  const submit = (fields) => change("move", { bucket, to, ...chosen(fields), expect: { id: last?.id ?? 0, owner: route.shard } });
  const select = html`<label>Move it to <select name="to" onChange=${(event) => setTo(event.target.value)}>
    ${targets.map((shard) => html`<option value=${shard}>${shorten(shard, 40)}${closed(shard) && " (closed)"}</option>`)}
  </select></label>`;
  // After a move that was cancelled, the one before it may still have a copy and a way back.
  const shown = [...new Set([moves.at(-1), last, moves.findLast((move) => move.phase === "moved")])].filter(Boolean);

  return html`<${Dialog} title=${["Bucket ", name(bucket)]} close=${close} causes=${findings}
    ...${to && { label: "Move", submit: (check.value || check.error) && submit, fields: select, options }}>
    ${printable(bucket).length > SHORT_NAME && html`<p class="dim">${fullName(bucket)}</p>`}
    ${!found.value && waiting(found)}
    ${fault && recoverNote(fault, close)}
    ${found.value && !route && !fault && note("The bucket has rows on the default shard, and no route yet. Run: bucketshift init", true)}
    ${route && facts([
      ["owner", fault ? "not settled" : name(route.shard), fault],
      ["state", fault ? fault.kind.replace("_", " ") : silence(route.shard) ? "not known" : `${route.state}, epoch ${route.epoch}`, fault],
      [state.sizes ? `size at ${timeOfDay(state.measuredAt)}` : "size", sizeText(bucket)],
    ])}
    ${!fault && shown.map((move) => html`<${Member} key=${move.id} group=${move.group} id=${move.id} close=${close} />`)}
    ${route && byIntervals() && !fault && !last?.live && splitAndMerge(route, close)}
    ${to && html`
      ${!estimating ? html`<p>${button("Estimate", () => setEstimating(true))} <span class="dim">the disk, WAL, time and pause of this move</span></p>`
        : preview.value ? estimated(preview.value.estimate) : waiting(preview, "Reading the bucket's rows…")}
      <div class="findings">${!findings ? waiting(check, "Checking…") : findings.length === 0 ? html`<p class="dim">The check has found nothing against it.</p>`
        : findings.map((f) => html`<${Note} lead=${`${f.shard}: `} cause=${f} bad=${f.level === "error"} beside=${options} />`)}</div>`}
  <//>`;
}
