// All the conversations: which exist, which are in memory, and what other tabs do to them.

import { Conversation, randomId } from "./conversation.js";
import * as store from "./store.js";

/** Passes on its conversations' events `change` and `end`. */
class Library extends EventTarget {
  /** The one on the "New chat" screen. It has only a draft and settings. */
  blank = new Conversation("");
  /** @type {Map<string, Conversation>} */
  #open = new Map();
  /** @type {store.Heading[]} */
  #stored = [];

  constructor() {
    super();
    store.events.addEventListener("change", () => this.#changed());
    store.events.addEventListener("elsewhere", async (/** @type {CustomEvent} */ { detail: id }) => {
      if ((await this.#open.get(id)?.load()) === false) this.#forget(id);
      this.#list();
    });
    // A phone may end a hidden page without another word.
    document.addEventListener("visibilitychange", () => this.#saveReplies());
    addEventListener("pagehide", () => this.#saveReplies());
    this.#list();
  }

  /** The latest first. @returns {store.Heading[]} */
  get headings() {
    const all = new Map([...this.#stored, ...this.#open.values()].map((it) => [it.id, it]));
    return [...all.values()].filter(({ updated }) => updated).sort((a, b) => b.updated - a.updated);
  }

  get saveFailed() {
    return [...store.unsavedNotes.values()].some(Boolean) || [...this.#open.values()].some((it) => it.saveFailed);
  }

  /** @param {Conversation} conversation */
  has(conversation) {
    return conversation === this.blank || this.#open.has(conversation.id);
  }

  /** The conversation with this id, or else the blank one. @param {string} id */
  async open(id) {
    if (id && !this.#open.has(id)) {
      const conversation = new Conversation(id);
      const exists = await conversation.load().catch(() => false);
      if (exists && !this.#open.has(id)) this.#hold(conversation);
    }
    return this.#open.get(id) ?? this.blank;
  }

  /** A new conversation, with the blank one's settings. */
  create() {
    const conversation = new Conversation(randomId());
    conversation.settings = this.blank.settings;
    this.#hold(conversation);
    return conversation;
  }

  /** @param {string} id */
  async delete(id) {
    this.#forget(id);
    // If this fails, the conversation comes back into the list.
    await store.erase(id).catch(() => {});
    // There may be room now.
    for (const conversation of this.#open.values()) conversation.save();
    for (const [name, text] of [...store.unsavedNotes]) store.writeNote(name, text);
    await this.#list();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }

  async #list() {
    this.#stored = await store.list().catch(() => []);
    this.#changed();
  }

  /** @param {Conversation} conversation */
  #hold(conversation) {
    this.#open.set(conversation.id, conversation);
    conversation.addEventListener("change", () => this.#changed());
    conversation.addEventListener("end", (/** @type {CustomEvent} */ { detail }) => {
      this.dispatchEvent(new CustomEvent("end", { detail }));
    });
  }

  /** @param {string} id */
  #forget(id) {
    (this.#open.get(id) ?? new Conversation(id)).discard();
    this.#open.delete(id);
    this.#stored = this.#stored.filter((heading) => heading.id !== id);
  }

  #saveReplies() {
    for (const it of this.#open.values()) if (it.running) it.save(it.running.reply);
  }
}

export const library = new Library();
