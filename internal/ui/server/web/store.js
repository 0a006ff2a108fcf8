// What the server last said, and the open dialogs. The whole page is drawn from this.

export const state = {
  status: null, servers: { silent: [], closed: [], unsettled: [], outdated: null }, live: null, ended: [],
  sizes: null, measuredAt: null, run: null, auto: null, problems: new Map(), dialogs: [],
};

let redraw = () => {};
export const onUpdate = (listener) => (redraw = listener);

export function update(changes) {
  Object.assign(state, changes);
  redraw();
}

// Each poll puts a function here that brings its next request forward.
export const refresh = {};

export const silence = (server) => state.servers.silent.find((s) => s.server === server);
export const byIntervals = () => ["range", "hash"].includes(state.status?.bucket_by);

// unsettled joins what serve has just found with what the last status says.
export const unsettled = () => [...new Map([...(state.status?.unsettled ?? []), ...state.servers.unsettled].map((u) => [u.bucket, u])).values()];

let opened = 0;

// open shows a component that draws a Dialog, and gives it close. It resolves to what close is called with.
export function open(Component, props) {
  return new Promise((resolve) => {
    const key = ++opened;
    const close = (result) => {
      update({ dialogs: state.dialogs.filter((dialog) => dialog.key !== key) });
      resolve(result);
    };
    update({ dialogs: [...state.dialogs, { Component, key, props: { ...props, close } }] });
  });
}
