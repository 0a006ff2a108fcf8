// A move that goes alone is a group of one, and has the same card.

import { useRef } from "preact/hooks";
import { differences, orderButton, standing, waitNote } from "./actions.js";
import { read } from "./api.js";
import { OPTIONS } from "./controls.js";
import { bytes, clock, count, duration, milliseconds, plural, sum, words } from "./format.js";
import { open, silence, state } from "./store.js";
import { bar, button, Dialog, facts, fullName, html, Listing, name, names, note, Note, table, useLoaded, waiting, way } from "./ui.js";

const STEPS = ["queued", "copying", "catching_up", "verifying", "ready", "moved"];
const CHART_SECONDS = 120, MAX_CARDS = 12, MAX_CAUSES = 4;
const DIFFER = 4; // the status of a refusal for keys that differ, which says all that the obstacle does
const UNGUARDED = {
  problem: "A write has skipped the guard, so a cutover could lose the next one.", remedy: "run: bucketshift enforce on; or allow unguarded writes",
  advice: [{ text: "run: bucketshift enforce on; or, once every writer begins with bucketshift.enter(), cut over with " }, { text: "", option: "allow_unguarded" }],
};

const alone = (group) => group.buckets === 1;
const title = (group) => (alone(group) && group.members[0] ? html`Bucket ${name(group.members[0].bucket)}` : `Group ${group.id}, ${plural(group.buckets, "bucket")}`);
const skipsGuard = (group) => group.live && group.unguarded_writes > 0 && group.moved < group.buckets;

// offered leaves out what the server would take, but is of no use now.
function offered(group) {
  const useful = { repair: group.mismatches > 0 || group.members.some((m) => m.failure?.advice?.some((part) => part.action === "repair")), verify: !group.live || group.phase === "ready" || group.mismatches > 0 };
  return group.offers.filter(({ action }) => useful[action] ?? true);
}

// beside lists the controls that a remedy may name on a group's card. Its options are in the dialogs of the buttons.
export const beside = (group) => [...offered(group).map(({ action }) => action), ...Object.keys(OPTIONS)];

// offerButtons act on a whole group, or on the one move given. before runs when one is pressed.
export function offerButtons(group, { move, before } = {}) {
  const wayBack = group.members.some((m) => m.live && m.way_back), causes = [group, skipsGuard(group) && UNGUARDED];
  const kindOf = (action) => (action === "cutover" && group.mismatches > 0 ? null : action === "rollback" && wayBack ? "main" : undefined);
  return offered(group).map(({ action, buckets }) =>
    orderButton({ action, group: group.id, move }, { buckets: !alone(group) && !move && buckets, wayBack, kind: kindOf(action), causes, before }));
}

const detailButton = (group) => button(alone(group) ? "History" : "Buckets", () => open(GroupDialog, { id: group.id }));

// tally counts a group's buckets by where they are.
function tally(group) {
  if (alone(group) && group.members[0]) return standing(group.members[0]);
  const counts = new Map();
  for (const member of group.members) counts.set(standing(member), (counts.get(standing(member)) ?? 0) + member.count);
  return [...counts].map(([where, n]) => `${count(n)} ${where}`).join(" · ");
}

// causes names the members that have a failure, each kind with the cause of its first. A later move of a bucket settles its failure.
function causes(group) {
  const failed = group.members.filter((m) => m.failure && (!m.superseded || m.phase === "moved" || m.copy_kept));
  const notes = failed.slice(0, MAX_CAUSES).map((m) => {
    const what = m.stopped ? "Stopped" : m.goal === "cancel" ? "Left behind" : m.live ? "The last cutover was refused" : "Cleanup refused";
    const lead = html`<b>${what}${!alone(group) && [": ", names(m.names, m.count)]}.</b>${m.causes > 1 ? " The first one's cause:\n" : "\n"}`;
    return html`<${Note} bad lead=${lead} cause=${m.failure} beside=${beside(group)} />`;
  });
  const rest = sum(failed.slice(MAX_CAUSES), (m) => m.count);
  return [notes, rest > 0 && note(`“Buckets” lists ${count(rest)} more, with their causes.`, true)];
}

function GroupDialog({ id, close }) {
  const detail = useLoaded(async (signal) => {
    const found = await read(`groups/${id}`, {}, { signal });
    found.group.members.sort((a, b) => !!b.failure - !!a.failure);
    return found;
  }, []);
  const { group, history, report } = detail.value ?? {};
  const cells = (m) => [
    m.id === 0 ? fullName(m.bucket) : button(fullName(m.bucket), () => (close(), open(MemberDialog, m)), "link"), // a piece of a copy has no move to show
    html`${standing(m)}${m.failure && html`<p class="alarm why">${m.failure.problem}</p>`}`,
  ];
  return html`<${Dialog} title=${group ? html`${title(group)}: ${way(group)}` : "History"} close=${close}>
    ${!group ? waiting(detail) : html`
      ${alone(group) ? causes(group) : html`<${Listing} headings=${["bucket", "state"]} items=${group.members} cells=${cells} />`}
      ${table(["time", "history", ""], history, (e) => [html`<time>${clock(e.at)}</time>`, html`<p class="why">${e.text}</p>`, !alone(group) && names(e.names, e.count)])}
      ${differences(report)}`}
  <//>`;
}

// Member shows one bucket's move, with the buttons that touch only that bucket.
export function Member({ group: id, id: move, close }) {
  const detail = useLoaded((signal) => read(`groups/${id}`, { move }, { signal }), [move]), group = detail.value?.group, member = group?.members[0];
  if (!member) return waiting(detail);
  const whole = () => (close(), open(GroupDialog, { id }));
  return html`<div class="member">
    <p>${way(member)}: ${standing(member)}. ${button(alone(group) ? "History" : `It is one of ${count(group.buckets)} in group ${id}`, whole, "link")}</p>
    ${member.failure && html`<${Note} bad cause=${member.failure} beside=${beside(group)} />`}
    ${member.stopped && !alone(group) && note("A group stops and starts as one, so “Try again” is on its card.")}
    <div class="buttons">${offerButtons(group, { move, before: close })}</div>
  </div>`;
}

const MemberDialog = (props) => html`<${Dialog} title=${["Bucket ", name(props.bucket)]} close=${props.close}><${Member} ...${props} /><//>`;

// chart draws the samples of the last two minutes, or of as long as the page has watched.
function chart(caption, samples, field, format, floor) {
  const now = samples.at(-1), span = Math.max(10, now.at - samples[0].at), peak = Math.max(...samples.map((s) => s[field]));
  const points = samples.map((s) => [100 - (100 * (now.at - s.at)) / span, 96 - (88 * s[field]) / Math.max(peak, floor)].map((n) => n.toFixed(1)));
  return html`<figure>
    <figcaption>${caption}<b>${format(now[field])}</b>peak ${format(peak)} in ${duration(span)}</figcaption>
    <svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=${caption}>
      <polygon points=${[[points[0][0], 100], ...points, [100, 100]].join(" ")} /><polyline points=${points.join(" ")} />
    </svg>
  </figure>`;
}

// useSamples takes one of each answer of the server.
function useSamples(group) {
  const samples = useRef([]).current, at = performance.now() / 1000;
  if (samples.at(-1)?.group === group) return samples;
  // Progress is written about once a second, so a rate over less than a few would jump.
  const before = samples.findLast((s) => at - s.at >= 3) ?? samples[0];
  const rate = before ? Math.max(0, group.changes_applied - before.group.changes_applied) / Math.max(0.5, at - before.at) : 0;
  if (samples.length === 1) before.rate = rate; // the first had nothing to compare with
  samples.push({ at, group, lag: group.lag_bytes, rate });
  while (at - samples[0].at > CHART_SECONDS) samples.shift();
  return samples;
}

function steps(group) {
  const current = STEPS.indexOf(group.phase), rows = { copying: group.rows_covered, verifying: group.rows_verified }[group.phase];
  const share = rows === undefined ? (group.phase === "ready" ? 1 : 0.5) : Math.min(1, rows / group.rows_total || 0);
  return html`<ol class="steps">${STEPS.map((step, i) => html`<li aria-current=${i === current ? "step" : null}>
    ${bar(i === current ? share : +(i < current))}${words(step)}${i === current && rows !== undefined && ` ${Math.floor(100 * share)}%`}
  </li>`)}</ol>`;
}

const halted = (group) => group.stopped === group.live_buckets;

// undriven says why a group that has not stopped has no driver.
function undriven(group) {
  const down = silence(group.source) ?? silence(group.target);
  if (group.driver || halted(group) || (group.paused && !group.admitted)) return null;
  if (state.servers.outdated) return { problem: "This serve takes no new work until it has taken up its configuration." };
  if (down) return down;
  if (!group.admitted) return { problem: `It waits for its turn, or a free slot on ${group.source}.`, remedy: "end another move, or raise max_moves_per_shard" };
  return { problem: `No process is running it, so its slot retains WAL on ${group.source}. serve takes it over within 10 s, if the servers answer.` };
}

function DifferingKeys({ group }) {
  const first = group.members[0]?.id;
  return differences(useLoaded((signal) => read(`moves/${first}`, {}, { signal }), [first, group.mismatches, group.phase]).value?.report);
}

function Card({ group }) {
  const samples = useSamples(group), controls = beside(group), idle = undriven(group);
  const known = (figure) => (group.driver && !silence(group.source) && !silence(group.target) ? figure : "not known");
  const tags = [
    group.rollback && "way back", halted(group) && "stopped", group.paused && "paused",
    group.held === group.live_buckets && "held", group.cancelling === group.live_buckets && "cancelling",
  ];
  return html`<article class=${halted(group) ? "card move stopped" : "card move"}>
    <div class="heading">
      <h3>${title(group)}</h3>
      <p>${way(group)}${tags.map((tag) => tag && html` <span class="tag">${tag}</span>`)}</p>
      <div class="buttons">${offerButtons(group)}${detailButton(group)}</div>
    </div>
    ${steps(group)}
    ${!alone(group) && html`<p class="tally">${tally(group)}</p>`}
    ${causes(group)}
    ${!(group.obstacle && group.members.some((m) => m.live && m.failure?.status === DIFFER)) && waitNote(group, controls)}
    ${skipsGuard(group) && !group.members.some((m) => m.failure?.option === "allow_unguarded") && html`<${Note} cause=${UNGUARDED} beside=${controls} />`}
    ${group.standby_trouble && note(`Its ${group.standby_trouble}`)}
    ${idle && html`<${Note} cause=${idle} />`}
    ${!halted(group) && html`<div class="gauges">
      ${facts([
        group.phase === "ready" ? ["rows compared", count(group.rows_verified)] : ["rows in place", count(group.rows_covered)],
        ["copied in this try", bytes(group.bytes_copied)], ["WAL retained", known(bytes(group.retained_wal_bytes))],
        ["dirty keys", known(count(group.dirty_keys))], ["differing keys", count(group.mismatches), group.mismatches > 0],
        group.max_pause_ms === null ? ["unguarded writes", count(group.unguarded_writes), group.unguarded_writes > 0] : ["longest pause", milliseconds(group.max_pause_ms)],
      ])}
      ${chart("lag", samples, "lag", (n) => known(bytes(n)), 1024)}
      ${chart("changes applied", samples, "rate", (n) => `${count(n)}/s`, 10)}
    </div>`}
    ${group.mismatches > 0 && html`<${DifferingKeys} group=${group} />`}
  </article>`;
}

const rowButtons = (group) => html`<div class="buttons">${offerButtons(group)}${detailButton(group)}</div>`;

export function Moves() {
  const { groups = [], live_groups: total } = state.live ?? {};
  const cards = groups.filter((group) => group.admitted || group.stopped > 0).slice(0, MAX_CARDS), rest = groups.filter((group) => !cards.includes(group));
  const cells = (group) => [
    title(group), way(group), html`${tally(group)}${causes(group)}<p class="dim why">${group.waiting_for ?? undriven(group)?.problem}</p>`, rowButtons(group),
  ];
  return html`<section>
    <div class="heading"><h2>Moves</h2></div>
    ${total === 0 && html`<p id="idle" class="empty">No move is live. Pick a bucket above to move it.</p>`}
    <div id="moves">${cards.map((group) => html`<${Card} key=${group.id} group=${group} />`)}</div>
    ${rest.length > 0 && html`<div id="queue" class="card">${table(["what", "way", "state", ""], rest, cells, total - cards.length)}</div>`}
  </section>`;
}

export function Finished() {
  if (state.ended.length === 0) return null;
  return html`<section id="ended">
    <div class="heading"><h2>Finished</h2></div>
    <div class="card">${state.ended.map((group) => html`<div key=${group.id} class="ended">
      <div class="heading">
        <b>${title(group)}</b>
        <p>${way(group)}: ${tally(group)}</p>
        ${rowButtons(group)}
      </div>
      <p class="dim">
        ${clock(group.ended_at ?? group.created_at)}
        ${group.moved > 0 && ` · ${plural(group.rows_verified, "row")} compared · ${alone(group) ? "pause" : "longest pause"} ${milliseconds(group.max_pause_ms)}`}
      </p>
      ${causes(group)}
    </div>`)}</div>
  </section>`;
}
