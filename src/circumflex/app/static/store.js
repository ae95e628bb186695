// What the page knows, and its requests. The server holds the work, so a reload loses nothing.

export const store = { busy: "", refusal: "", pending: 0, isLost: false, render() {} };

const LOST = "The app has ended. Run 'circumflex app' again, and open the address that it prints.";
const resources = new Map();
let queue = Promise.resolve();
let changes = 0;

async function request(path, options) {
  const response = await fetch(path, options).catch(() => null);
  store.isLost = !response || response.status === 403;
  if (store.isLost) throw new Error(LOST);
  const contents = await response.json();
  if (!response.ok) throw new Error(contents.error);
  return contents;
}

/** A request to send later. It names the table and the model now shown, and acts on no other. */
function post(path, body, query = {}) {
  const seen = { table: store.state.table ?? "", model: store.state.model ?? "" };
  const address = `${path}?${new URLSearchParams({ ...seen, ...query })}`;
  return () => request(address, { method: "POST", body });
}

async function withViews(state) {
  const fresh = { state };
  for (const part of ["table", "model"]) {
    if (state[part] !== (store[part]?.id ?? null)) fresh[part] = await request(`view/${part}`);
  }
  return fresh;
}

/** Changes go one at a time. It gives whether this one went through. */
function change(send, busy) {
  Object.assign(store, { busy, refusal: "", pending: store.pending + 1 });
  changes += 1;
  store.render();
  queue = queue.then(async () => {
    try {
      const fresh = await withViews((await send()).state);
      // A later change is on the page already, and this state does not have it yet.
      if (store.pending > 1) fresh.state.question = store.state.question;
      Object.assign(store, fresh);
      return true;
    } catch (error) {
      store.refusal = error.message;
      return false;
    } finally {
      store.pending -= 1;
      changes += 1;
      if (!store.pending) store.busy = "";
      store.render();
    }
  });
  return queue;
}

export function act(name, parts = {}, busy = "") {
  return change(post(`do/${name}`, JSON.stringify(parts)), busy);
}

export async function upload(slot, file) {
  const most = store.setup.most_bytes;
  if (file.size > most) {
    const mend =
      "Pack it as a zip, use fewer rows, or use the command line, which has no such limit.";
    return refuse(`'${file.name}' is over the limit of ${most / 1e6} MB. ${mend}`);
  }
  if (
    !(await file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => null))
  ) {
    return refuse(`'${file.name}' cannot be opened. Give one file, and not a folder.`);
  }
  const send = post(`upload/${slot}`, file, { name: file.name });
  return (await change(send, `Reading ${file.name}…`)) && !store.state.unread[slot];
}

export function refuse(message) {
  store.refusal = message;
  store.render();
  return false;
}

/** For what changes nothing on the server. */
export async function ask(name, parts = {}) {
  const send = post(`do/${name}`, JSON.stringify(parts));
  await queue;
  return (await send()).result;
}

/** The latest `value` or `error` of `load`, which is called again whenever the `key` has changed. */
export function resource(name, key, load) {
  if (!resources.has(name)) resources.set(name, {});
  const held = resources.get(name);
  const wanted = JSON.stringify(key);
  if (held.key !== wanted && !held.isLoading) {
    held.isLoading = true;
    load()
      .then(
        (value) => ({ value, error: null }),
        (error) => ({ value: null, error: error.message }),
      )
      .then((result) => {
        Object.assign(held, result, { key: wanted, isLoading: false });
        store.render();
      });
  }
  return { value: held.value, error: held.error, isCurrent: held.key === wanted };
}

/** Follows training, and what other tabs do. */
export async function follow() {
  const before = { changes, shown: JSON.stringify([store.state, store.isLost]) };
  try {
    store.setup ??= await request("view/setup");
    const fresh = await withViews(await request("view/state"));
    if (changes === before.changes && !store.pending) Object.assign(store, fresh);
    if (store.refusal === LOST) store.refusal = "";
  } catch (error) {
    store.refusal = error.message;
  }
  if (JSON.stringify([store.state, store.isLost]) !== before.shown) store.render();
  setTimeout(follow, store.isLost ? 3000 : 500);
}
