// The words on the buttons and fields, by the names that the API has for them. Remedies name them by these words too.

export const ACTIONS = {
  retry: "Try again", resume: "Resume", repair: "Repair", cutover: "Cut over", hold: "Hold", move: "Move again", rollback: "Roll back",
  verify: "Verify", tune: "Tune", pause: "Pause", cancel: "Cancel", cleanup: "Clean up", force_cleanup: "Delete anyway",
  recover: "Recover", resume_rebalance: "Resume the rebalance", cancel_rebalance: "Cancel the rest",
};

// An override gives up a safeguard, so it is offered only once a remedy has named it.
export const OPTIONS = {
  hold: { label: "Hold at ready", hint: "until I cut over" },
  reversible: { label: "Keep the old copy in sync", hint: "so that a rollback is only a cutover" },
  now: { label: "Do not wait for keep_source" },
  force: { label: "Overwrite the target's rows", hint: "though they may hold a write that the owner lacks", override: true },
  send: { label: "Send the rows that stayed", hint: "to their owner first", override: true },
  allow_unguarded: { label: "Allow unguarded writes", hint: "every writer calls bucketshift.enter() now", override: true },
  allow_shared_drift: { label: "Allow shared rows to differ", hint: "they stand for the same things", override: true },
  timeout: { label: "Time limit", placeholder: "1m" },
  max_pause: { label: "Longest pause", placeholder: "max_pause, such as 500ms" },
  max_copy_rate: { label: "Bytes to copy a second", placeholder: "20MB, or 0 for no limit" },
  copy_workers: { label: "Copy workers", placeholder: "1 to 32", range: { type: "number", min: 1, max: 32 } },
  throttle_writers: { label: "If it cannot catch up", choices: [["", "as it is set"], ["true", "delay the writers"], ["false", "leave the writers alone"]] },
};

// chosen turns a form's options into the fields of a request.
export function chosen(fields) {
  const request = {};
  for (const [name, { placeholder, range, choices }] of Object.entries(OPTIONS)) {
    const value = fields[name]?.value.trim();
    if (!placeholder && !choices) request[name] = fields[name]?.checked || undefined;
    else if (value) request[name] = choices ? value === "true" : range ? Number(value) : value;
  }
  return request;
}

// optionsIn lists those that some refusals, waits or findings name.
export const optionsIn = (...causes) => causes.flat().flatMap((cause) => [cause, ...(cause?.advice ?? [])]).filter((part) => part?.option);
