// What the browser keeps. Each message is a record of its own, so a tab writes only what it
// changed. Drafts and settings are in localStorage, which has written them before a tab can close.

/** @typedef {import("./conversation.js").Message} Message */
/** @typedef {{id: string, title: string, updated: number}} Heading */

/** Has `change` for any change, and `elsewhere`, with a conversation's id, for another tab's. */
export const events = new EventTarget();
const changed = () => events.dispatchEvent(new Event("change"));

const tabs = new BroadcastChannel("trefoil");
tabs.onmessage = ({ data }) => events.dispatchEvent(new CustomEvent("elsewhere", { detail: data }));

/** @type {Promise<IDBDatabase> | undefined} */
let database;

/** @returns {Promise<IDBDatabase>} */
const connect = () =>
  new Promise((resolve, reject) => {
    const request = indexedDB.open("trefoil", 1);
    request.onupgradeneeded = () => {
      request.result.createObjectStore("conversations", { keyPath: "id" });
      request.result.createObjectStore("messages", { keyPath: ["conversation", "id"] });
    };
    request.onsuccess = () => {
      // Clearing the site's data closes it.
      request.result.onclose = () => (database = undefined);
      resolve(request.result);
    };
    request.onerror = () => reject(request.error);
  });

/**
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(conversations: IDBObjectStore, messages: IDBObjectStore) => T} work
 * @returns {Promise<T>}
 */
async function transact(mode, work) {
  const transaction = (await (database ??= connect())).transaction(["conversations", "messages"], mode);
  const result = work(transaction.objectStore("conversations"), transaction.objectStore("messages"));
  // Without this, a write is dropped if the page closes first.
  transaction.commit();
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/** An array sorts after every string. @param {string} id */
const messagesOf = (id) => IDBKeyRange.bound([id], [id, []]);

/** @returns {Promise<Heading[]>} */
export const list = async () => (await transact("readonly", (conversations) => conversations.getAll())).result;

/** @param {string} id @returns {Promise<{heading?: Heading, messages: Message[]}>} */
export async function load(id) {
  const read = (conversations, messages) => [conversations.get(id), messages.getAll(messagesOf(id))];
  const [heading, messages] = await transact("readonly", read);
  return { heading: heading.result, messages: messages.result };
}

/** @param {Heading} heading @param {Map<string, {message?: Message}>} changes None deletes it. */
export async function save(heading, changes) {
  await transact("readwrite", (conversations, messages) => {
    conversations.put(heading);
    for (const [id, { message }] of changes) {
      if (message) messages.put({ ...message, conversation: heading.id });
      else messages.delete([heading.id, id]);
    }
  });
  tabs.postMessage(heading.id);
}

/** @param {string} id */
export async function erase(id) {
  await transact("readwrite", (conversations, messages) => {
    conversations.delete(id);
    messages.delete(messagesOf(id));
  });
  tabs.postMessage(id);
}

/** The notes that localStorage refused. @type {Map<string, string>} */
export const unsavedNotes = new Map();

/** @param {string} name */
export function readNote(name) {
  try {
    return unsavedNotes.get(name) ?? localStorage.getItem(`trefoil:${name}`) ?? "";
  } catch {
    return "";
  }
}

/** @param {string} name @param {string} text An empty one removes the note. */
export function writeNote(name, text) {
  try {
    if (text) localStorage.setItem(`trefoil:${name}`, text);
    else localStorage.removeItem(`trefoil:${name}`);
    unsavedNotes.delete(name);
  } catch {
    unsavedNotes.set(name, text);
  }
  changed();
}

addEventListener("storage", changed);

/** The API key outlives a reload, but not the tab. @param {string} [key] A new one. */
export function tabKey(key) {
  try {
    if (key !== undefined) sessionStorage.setItem("trefoil:key", key);
    return sessionStorage.getItem("trefoil:key") ?? "";
  } catch {
    return key ?? "";
  }
}
