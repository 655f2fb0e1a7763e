// A conversation: its messages, its draft and settings, and the reply that is being written.

import { chat, Problem, stringify } from "./api.js";
import { models } from "./models.js";
import * as store from "./store.js";

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {number} at Orders the messages.
 * @property {string} content
 * @property {string} [shown] In a question: the reply that counts, if it is not the last.
 * @property {string} [answers] In a reply: its question. The rest are for replies too.
 * @property {string} [model]
 * @property {string} [thought]
 * @property {string} [mark] Why it is not whole.
 * @property {boolean} [ended]
 * @property {{speed: number, tokens: number, firstMs: number, seed: string, kernels: string[]}} [run]
 * @property {string} [receipt] As the file that is downloaded.
 * @property {{length: number, steps: import("./api.js").Step[]}} [formatted] The start of `content`.
 *
 * @typedef {{question: Message, replies: Message[], reply?: Message}} Turn
 */

const SAVE_EVERY_MS = 1000;
const DEFAULTS = { model: "", system: "", temperature: "", seed: "", thinking: "" };
const MARKS = {
  unfinished: "Unfinished: the page was closed, or another tab is still writing this.",
  stopped: "Stopped.",
  lost: "Cut off: the connection to the server was lost. Retry once it is back.",
  deadline: "Cut off at the server's time limit. Retry, or serve with a longer --request-timeout.",
  full: "Cut off: the model's context is full. Start a new chat, or serve with a larger --ctx.",
  length: "Cut off at the length limit.",
};

// `crypto.randomUUID` is missing over plain HTTP.
export const randomId = () => Array.from(crypto.getRandomValues(new Uint32Array(2)), (it) => it.toString(36)).join("");

/** @param {...string} texts */
export const joined = (...texts) => texts.filter(Boolean).join("\n\n");

/** Has the events `change`, and `end` with a reply. The id of one that has not begun is empty. */
export class Conversation extends EventTarget {
  title = "";
  updated = 0;
  /** @type {Message[]} */
  messages = [];
  /** @type {{reply: Message, controller: AbortController} | null} */
  running = null;
  /** Why the latest request gave nothing. @type {Problem | null} */
  problem = null;
  saveFailed = false;
  /** What the store does not have yet. @type {Map<string, {message?: Message}>} */
  #changes = new Map();
  #discarded = false;

  /** @param {string} id */
  constructor(id) {
    super();
    this.id = id;
  }

  get draft() {
    return store.readNote(`draft:${this.id}`);
  }

  set draft(text) {
    store.writeNote(`draft:${this.id}`, text);
  }

  /** @returns {import("./api.js").Settings} */
  get settings() {
    return { ...DEFAULTS, ...JSON.parse(store.readNote(`settings:${this.id}`) || "{}") };
  }

  set settings(settings) {
    store.writeNote(`settings:${this.id}`, JSON.stringify(settings));
  }

  /** @returns {Turn[]} */
  get turns() {
    const turns = new Map();
    for (const message of this.messages) {
      if (message.answers) turns.get(message.answers)?.replies.push(message);
      else turns.set(message.id, { question: message, replies: [] });
    }
    for (const turn of turns.values()) {
      const shown = this.running?.reply.answers === turn.question.id ? this.running.reply.id : turn.question.shown;
      turn.reply = turn.replies.find(({ id }) => id === shown) ?? turn.replies.at(-1);
    }
    return [...turns.values()];
  }

  /** Takes in what the store has, under this tab's own changes. Says if the conversation exists. */
  async load() {
    const { heading, messages } = await store.load(this.id);
    if (!heading) return this.saveFailed;
    const merged = new Map(messages.map((message) => [message.id, message]));
    for (const [id, { message }] of this.#changes) merged.set(id, message);
    if (this.running) merged.set(this.running.reply.id, this.running.reply);
    this.messages = [...merged.values()].filter(Boolean).sort((a, b) => a.at - b.at);
    if (heading.updated > this.updated) Object.assign(this, heading);
    this.#changed();
    return true;
  }

  /** Saves these messages, and any that could not be saved before. @param {...Message} messages */
  async save(...messages) {
    for (const message of messages) {
      this.#changes.set(message.id, { message: this.messages.find(({ id }) => id === message.id) });
    }
    if (this.#discarded || !this.#changes.size) return;
    const changes = new Map(this.#changes);
    try {
      await store.save({ id: this.id, title: this.title, updated: this.updated }, changes);
      for (const [id, change] of changes) if (this.#changes.get(id) === change) this.#changes.delete(id);
      this.saveFailed = false;
    } catch {
      this.saveFailed = true;
    }
    this.#changed();
  }

  /** Ends its work for good, and removes its notes. */
  discard() {
    this.#discarded = true;
    this.stop();
    for (const note of ["draft", "settings"]) store.writeNote(`${note}:${this.id}`, "");
  }

  stop() {
    this.running?.controller.abort();
  }

  /** @param {Message} question @param {Message} reply */
  choose(question, reply) {
    question.shown = reply.id;
    this.save(question);
    this.#changed();
  }

  /** @param {string} content */
  async send(content) {
    if (!this.messages.length) this.title = [...content.trim().slice(0, 200).replace(/\s+/g, " ")].slice(0, 80).join("");
    const question = this.#add({ content });
    if ((await this.#answer(question)) || this.#discarded) return;
    // Nothing came of it, so it goes back, ahead of whatever has been typed since.
    this.draft = joined(content, this.draft);
    this.#remove(question);
  }

  /** Answers the last question again. Its earlier replies stay. */
  async retry() {
    if (!this.running) await this.#answer(this.turns.at(-1).question);
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }

  /** @param {Omit<Message, "id" | "at">} fields */
  #add(fields) {
    this.updated = Math.max(Date.now(), this.updated + 1);
    const message = { id: randomId(), at: this.updated, ...fields };
    this.messages.push(message);
    this.save(message);
    this.#changed();
    return message;
  }

  /** @param {Message} message */
  #remove(message) {
    this.messages = this.messages.filter(({ id }) => id !== message.id);
    this.save(message);
    this.#changed();
  }

  /** The messages up to a question. Roles alternate, as many templates demand. @param {Message} last */
  #history(last) {
    const history = [];
    let content = "";
    for (const { question, reply } of this.turns) {
      content = joined(content, question.content);
      if (question.id === last.id) break;
      if (!reply?.content) continue;
      history.push({ role: "user", content }, { role: "assistant", content: reply.content });
      content = "";
    }
    return [...history, { role: "user", content }];
  }

  /** Says whether there is a reply to keep. @param {Message} question */
  async #answer(question) {
    const history = this.#history(question);
    const model = models.pick(this.settings.model)?.id;
    // It is saved with this mark, which stays if the page closes before the end.
    const reply = this.#add({ answers: question.id, model, content: "", thought: "", mark: MARKS.unfinished });
    const controller = new AbortController();
    this.running = { reply, controller };
    this.problem = null;
    const saver = setInterval(() => (reply.content || reply.thought) && this.save(reply), SAVE_EVERY_MS);
    let problem = null;
    try {
      reply.mark = await this.#stream(reply, history, controller.signal);
    } catch (error) {
      problem = controller.signal.aborted ? null : error;
      if (!problem) reply.mark = MARKS.stopped;
      else reply.mark = problem.code === "unreachable" ? MARKS.lost : `Cut off. ${problem.message}`;
    }
    clearInterval(saver);
    this.running = null;
    reply.ended = true;
    // A failure may mean a new key or new models, and a first reply tells what its model is like.
    if (problem || !models.pick(reply.model)?.context) models.refresh();
    this.dispatchEvent(new CustomEvent("end", { detail: reply }));
    if (!reply.content && !reply.thought && !reply.run) {
      this.problem = problem?.code === "context_length_exceeded" ? tooLong(problem, history) : problem;
      this.#remove(reply);
      return false;
    }
    this.save(reply);
    this.choose(this.messages.find(({ id }) => id === question.id) ?? question, reply);
    return true;
  }

  /**
   * Fills in a reply, and gives its mark.
   * @param {Message} reply @param {{role: string, content: string}[]} history @param {AbortSignal} signal
   */
  async #stream(reply, history, signal) {
    // The server may have been restarted with other models.
    await Promise.race([models.refresh(), new Promise((resolve) => (signal.onabort = resolve))]);
    if (models.problem) throw models.problem;
    const settings = { ...this.settings, model: models.pick(this.settings.model).id };
    let endedBy = "";
    let used = 0;
    for await (const { model, usage, choices } of chat(this.id, history, settings, signal)) {
      const { delta, trefoil: run, receipt } = choices[0] ?? {};
      reply.model = model ?? settings.model;
      reply.content += delta?.content ?? "";
      reply.thought += delta?.reasoning_content ?? "";
      if (run) {
        const { tokens_per_second: speed, first_token_ms: firstMs, seed, kernels } = run;
        reply.run = { speed, tokens: run.token_ids.length, firstMs, seed, kernels };
        endedBy = run.ended_by;
      }
      if (receipt) reply.receipt = stringify(receipt, 2);
      if (usage) used = usage.total_tokens;
      this.#changed();
    }
    if (endedBy === "deadline") return MARKS.deadline;
    if (endedBy !== "length") return "";
    if (!models.pick(reply.model)?.context) await models.refresh();
    return used >= models.pick(reply.model)?.context ? MARKS.full : MARKS.length;
  }
}

/** @param {Problem} problem @param {unknown[]} history */
function tooLong({ code, message }, history) {
  const otherwise = "or serve with a larger --ctx.";
  return history.length > 1
    ? new Problem("full", `This conversation is full: ${message}. Go on in a new chat, ${otherwise}`)
    : new Problem(code, `This is too long for the model: ${message}. Send a part of it, ${otherwise}`);
}
