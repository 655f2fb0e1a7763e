// Draws a conversation's turns, and follows the end of a reply unless the reader scrolls away.

import { byId, clone, copy, download, element, show, update } from "./dom.js";
import { MarkdownView } from "./markdown.js";

/** @typedef {import("./conversation.js").Conversation} Conversation */
/** @typedef {import("./conversation.js").Turn} Turn */

const NO_REPLY = { id: "", at: 0, content: "", mark: "No reply." };

class TurnView {
  node = clone("turn");
  #text = new MarkdownView(this.#part("text"));
  /** @type {Turn} */
  #turn;
  #run;

  /** @param {Conversation} conversation @param {() => void} retry */
  constructor(conversation, retry) {
    const step = (by) => {
      const { question, replies, reply } = this.#turn;
      const other = replies[replies.indexOf(reply) + by];
      if (other) conversation.choose(question, other);
    };
    this.#part("earlier").onclick = () => step(-1);
    this.#part("later").onclick = () => step(1);
    this.#part("retry").onclick = retry;
    this.#part("copy").onclick = () => copy(this.#turn.reply.content, this.#part("copy"));
    this.#part("receipt").onclick = () => download("receipt.json", this.#turn.reply.receipt);
    this.#part("speed").onclick = () => {
      const run = this.#part("run");
      run.hidden = !run.hidden;
      this.#part("speed").ariaExpanded = String(!run.hidden);
    };
  }

  /** @param {string} name */
  #part(name) {
    return this.node.querySelector(`.${name}`);
  }

  /** @param {Turn} turn @param {boolean} writing @param {boolean} canRetry */
  draw(turn, writing, canRetry) {
    this.#turn = turn;
    /** @type {Turn["reply"]} */
    const reply = turn.reply ?? NO_REPLY;
    const thought = reply.thought?.trim() ?? "";
    const index = turn.replies.indexOf(reply);
    update(this.#part("user"), { textContent: turn.question.content });
    update(this.#part("assistant"), { ariaBusy: String(writing) });
    show(this.#part("author"), reply.model ?? "");
    update(this.#part("thought"), { hidden: !thought });
    update(this.#part("thought summary"), { textContent: writing && !reply.content ? "Thinking…" : "Thoughts" });
    update(this.#part("thought p"), { textContent: thought });
    this.#text.draw(reply);
    show(this.#part("mark"), writing ? "" : reply.mark || (reply.content.trim() ? "" : "The model gave no answer."));
    update(this.#part("actions"), { hidden: writing });
    update(this.#part("versions"), { hidden: turn.replies.length < 2 });
    update(this.#part("version"), { textContent: `${index + 1}/${turn.replies.length}` });
    update(this.#part("earlier"), { ariaDisabled: String(index === 0) });
    update(this.#part("later"), { ariaDisabled: String(index === turn.replies.length - 1) });
    update(this.#part("copy"), { hidden: !reply.content });
    update(this.#part("retry"), { hidden: !canRetry });
    update(this.#part("receipt"), { hidden: !reply.receipt });
    this.#drawRun(writing ? undefined : reply.run);
  }

  /** @param {Turn["reply"]["run"]} run */
  #drawRun(run) {
    show(this.#part("speed"), run ? `${run.speed.toFixed(run.speed < 100 ? 1 : 0)} tokens/s` : "");
    update(this.#part("run"), { hidden: !run || this.#part("speed").ariaExpanded !== "true" });
    if (!run || run === this.#run) return;
    this.#run = run;
    this.#part("facts").textContent = `${run.tokens} tokens · first after ${Math.round(run.firstMs)} ms · seed ${run.seed}`;
    this.#part("kernels").replaceChildren(...run.kernels.map((textContent) => element("li", { textContent })));
  }
}

const log = byId("log");
const scroller = byId("scroller");
/** By the question's id. @type {Map<string, TurnView>} */
const views = new Map();
let follows = true;
let lastTop = 0;

function noteScroll() {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
  if (atEnd || scroller.scrollTop < lastTop) follows = atEnd;
  lastTop = scroller.scrollTop;
  update(byId("latest"), { hidden: follows });
}

export function goToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
  noteScroll();
}

/** @param {Conversation} conversation @param {() => void} retry */
export function drawTranscript(conversation, retry) {
  const { turns, running } = conversation;
  const before = scroller.scrollHeight;
  noteScroll();
  const ids = new Set(turns.map(({ question }) => question.id));
  for (const [id, view] of views) {
    if (ids.has(id)) continue;
    view.node.remove();
    views.delete(id);
    follows = true;
  }
  turns.forEach((turn, index) => {
    const { id } = turn.question;
    if (!views.has(id)) views.set(id, new TurnView(conversation, retry));
    const view = views.get(id);
    view.draw(turn, running?.reply.answers === id, !running && index === turns.length - 1);
    if (log.children[index] !== view.node) log.insertBefore(view.node, log.children[index] ?? null);
  });
  if (follows && scroller.scrollHeight !== before) goToEnd();
}

scroller.addEventListener("scroll", noteScroll);
// A banner, a longer draft or a phone's keyboard takes room from the transcript.
new ResizeObserver(() => follows && goToEnd()).observe(scroller);
