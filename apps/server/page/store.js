// Keeps chats in IndexedDB. Their titles have a table of their own, so that listing them reads no document.

/** Chats that are in memory alone. Each later write tries them again. */
export const unsaved = new Set();
const deleted = new Set();
let queue = Promise.resolve();

// Plain http has no crypto.randomUUID.
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

function inOrder(work) {
  const result = queue.then(work);
  queue = result.catch(() => {});
  return result;
}

const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** Connects each time, since clearing a site's data closes a connection for good. */
async function transact(mode, work) {
  const tables = ["titles", "chats"];
  const opening = indexedDB.open("kvsift", 1);
  opening.onupgradeneeded = () => tables.forEach((name) => opening.result.createObjectStore(name, { keyPath: "id" }));
  const database = await resultOf(opening);
  const transaction = database.transaction(tables, mode);
  database.close();
  const ended = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("The browser gave up."));
  });
  const [result] = await Promise.all([work(...tables.map((name) => transaction.objectStore(name))), ended]);
  return result;
}

function titleOf({ id, version, changed, turns, documents }) {
  const title = turns[0]?.question.trim().slice(0, 80) ?? documents[0]?.name ?? "Empty chat";
  return { id, version, changed, title };
}

/** Resolves to whether another tab had changed the chat. It then takes a new id, and both are kept. */
async function write(chat) {
  const { id, version, isCopy } = await transact("readwrite", async (titles, chats) => {
    const stored = await resultOf(titles.get(chat.id));
    const isStale = stored?.version !== chat.version;
    const next = { ...chat, id: isStale ? newId() : chat.id, version: (chat.version ?? 0) + 1 };
    chats.put(next);
    titles.put(titleOf(next));
    return { ...next, isCopy: isStale && stored !== undefined };
  });
  Object.assign(chat, { id, version });
  return isCopy;
}

/** Writes the chats, and all that failed before. Resolves to `error` if any is left, and `madeCopy`. */
export const save = (...chats) =>
  inOrder(async () => {
    const outcome = { error: null, madeCopy: false };
    for (const chat of chats) unsaved.add(Object.assign(chat, { changed: Date.now() }));
    for (const chat of unsaved) {
      try {
        // An answer or an upload may end after its chat was deleted.
        if (!deleted.has(chat.id) && (await write(chat))) outcome.madeCopy = true;
        unsaved.delete(chat);
      } catch (error) {
        outcome.error = error;
      }
    }
    return outcome;
  });

const findUnsaved = (id) => [...unsaved].find((chat) => chat.id === id);

export const load = (id) => inOrder(() => findUnsaved(id) ?? transact("readonly", (_, chats) => resultOf(chats.get(id))));

/** Newest first. If storage cannot be read, `onError` is told and the unsaved ones are still listed. */
export const list = (onError) =>
  inOrder(async () => {
    const stored = (await transact("readonly", (titles) => resultOf(titles.getAll())).catch(onError)) ?? [];
    const all = [...stored.filter(({ id }) => !findUnsaved(id)), ...[...unsaved].map(titleOf)];
    return all.sort((one, other) => other.changed - one.changed);
  });

export const remove = (id) =>
  inOrder(async () => {
    const chat = findUnsaved(id);
    const wasNeverStored = chat && !chat.version;
    if (!wasNeverStored) await transact("readwrite", (...tables) => tables.forEach((table) => table.delete(id)));
    unsaved.delete(chat);
    deleted.add(id);
  });
