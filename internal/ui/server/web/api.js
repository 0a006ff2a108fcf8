import { open, refresh, state, update } from "./store.js";
import { Dialog, html } from "./ui.js";

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

// The token lasts as long as the tab. A link may carry it after #token=, which the browser sends to no server.
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  let token = location.hash.slice("#token=".length);
  try {
    token = decodeURIComponent(token);
  } catch {
    // Its % is part of the token.
  }
  if (/^[!-~]+$/.test(token)) sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}
takeToken();
addEventListener("hashchange", takeToken);

// Failed is a cause that can be thrown. After a request it has the answer's code, or 0 if serve gave none, and the token that was sent.
export class Failed extends Error {
  constructor(cause) {
    super(cause.problem);
    Object.assign(this, cause);
  }
}

async function call(path, { body, signal, patience = 70_000 }) {
  const token = sessionStorage.getItem("token");
  let response, answer;
  try {
    response = await fetch(`api/${path}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) },
      signal: AbortSignal.any([AbortSignal.timeout(patience), ...(signal ? [signal] : [])]),
    });
    answer = await response.json();
  } catch {
    const between = response?.ok === false ? `; something before it says ${response.status}` : "";
    throw new Failed({ problem: `bucketshift serve at ${location.host} does not answer${between}.`, code: 0, token });
  }
  if (!response.ok) throw new Failed({ ...answer, problem: answer.error, code: response.status, token });
  return answer;
}

// read leaves out the parameters that are undefined.
export function read(path, query = {}, options = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined));
  return call(search.size > 0 ? `${path}?${search}` : path, options);
}

function TokenDialog({ reason, close }) {
  const submit = ({ token }) => (sessionStorage.setItem("token", token.value.trim()), true);
  const input = html`<label>Token <input type="password" name="token" required pattern=${"\\s*[!-~]+\\s*"} autofocus autocomplete="off" /></label>`;
  return html`<${Dialog} title="Token" close=${close} label="Use it" submit=${submit} fields=${input}><p>${reason}</p><//>`;
}

export async function change(path, body) {
  for (let reason = "A change needs the token that serve was started with."; ; reason = "That token was not accepted.") {
    try {
      return await call(path, { body });
    } catch (error) {
      if (error.code === 401 && (await open(TokenDialog, { reason }))) continue;
      const unsure = error.code === 0 || error.code >= 500;
      throw Object.assign(error, { lead: unsure ? "It is not known whether this was done. Look at the page before you try again.\n" : "Not done: " });
    } finally {
      for (const what of ["moves", "rebalance", "auto"]) refresh[what]();
    }
  }
}

let signingIn = null;

// signIn asks once for all the polls. The answer to an older token says nothing of the current one.
async function signIn(refused) {
  if (refused !== sessionStorage.getItem("token")) return;
  const reason = refused ? "That token was not accepted." : "This server shows nothing without its token.";
  await (signingIn ??= open(TokenDialog, { reason }).finally(() => (signingIn = null)));
}

// poll repeats a request while the tab is seen. work returns the changes to the state.
export async function poll(what, seconds, work) {
  let wake = () => {}, wanted;
  refresh[what] = () => {
    wanted = true;
    wake();
  };
  await sleep(0); // until every poll has been set up
  for (;;) {
    wanted = false;
    const began = performance.now();
    try {
      const changes = await work();
      state.problems.delete(what);
      update(changes);
    } catch (error) {
      if (error.code !== 401) {
        update({ problems: state.problems.set(what, error instanceof Failed ? error : { problem: error.message }) });
      } else {
        await signIn(error.token);
        continue;
      }
    }
    // A slow server is asked less. What is polled seldom is costly on a large cluster, so it rests longer, however often it is brought forward.
    const took = (performance.now() - began) / 1000;
    await sleep(seconds >= 10 && !state.problems.has(what) ? Math.min(15, 5 * took) : Math.min(2, took));
    if (!wanted) await Promise.race([sleep(state.problems.has(what) ? Math.min(seconds, 5) : seconds), new Promise((resolve) => (wake = resolve))]);
    while (document.hidden) await sleep(0.5);
  }
}
