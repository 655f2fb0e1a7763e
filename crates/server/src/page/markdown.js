// Replies as elements. The server parses the Markdown. What it has not parsed yet, or cannot,
// follows as plain text, so all of a reply is always shown.

import { parseMarkdown } from "./api.js";
import { clone, copy, element, update } from "./dom.js";

/** @typedef {import("./api.js").Step} Step */
/** @typedef {import("./conversation.js").Message} Message */

const TAGS = new Set("p br hr em strong s code blockquote ul ol li table thead tr td".split(" "));
// The page's own headings come first.
const HEADINGS = { h1: "h3", h2: "h4", h3: "h5", h4: "h6", h5: "h6", h6: "h6" };
const TAKES_TAIL = "p, ul, ol, li, blockquote, h3, h4, h5, h6";
// Browsers crash on elements that are nested thousands deep.
const MAX_DEPTH = 32;
const PAUSE_MS = 500;
const PLAIN_WORDS = /^[\p{L}\p{M}\p{N} ,.;:?!'"’-]*$/u;

/** Asks the server for replies' steps, sparingly: each request is a line in its log. */
export class Formatter {
  #asking = false;
  #pausing = false;
  /** Whether a reply had ended when its request failed. @type {Map<string, boolean>} */
  #failures = new Map();
  #redraw;

  /** @param {() => void} redraw Leads to further calls of `format`. */
  constructor(redraw) {
    this.#redraw = redraw;
  }

  forgetFailures() {
    this.#failures.clear();
  }

  /** Brings `reply.formatted` up to date if that is due, and says so. @param {Message} reply @param {boolean} growing */
  async format(reply, growing) {
    const done = reply.formatted?.length ?? 0;
    if (this.#asking || done === reply.content.length || this.#failures.get(reply.id) === !growing) return false;
    const text = growing ? settled(reply.content) : reply.content;
    if (growing && (this.#pausing || PLAIN_WORDS.test(text.slice(done)))) return false;
    this.#asking = true;
    try {
      reply.formatted = { length: text.length, steps: await parseMarkdown(text) };
      return true;
    } catch {
      this.#failures.set(reply.id, !growing);
      return false;
    } finally {
      this.#asking = false;
      // Each request carries the whole text, so a long one is sent less often.
      if (growing) this.#pause(PAUSE_MS + text.length / 10);
      this.#redraw();
    }
  }

  /** @param {number} ms */
  #pause(ms) {
    this.#pausing = true;
    setTimeout(() => {
      this.#pausing = false;
      this.#redraw();
    }, ms);
  }
}

/** Leaves out a last line of mere signs: a list's "-" would flash as a heading. @param {string} text */
function settled(text) {
  const lastLine = text.lastIndexOf("\n") + 1;
  return (/\p{L}/u.test(text.slice(lastLine)) ? text : text.slice(0, lastLine)).trimEnd();
}

/** Draws a reply's text in an element. */
export class MarkdownView {
  /** @type {Message["formatted"] | null} */
  #formatted = null;
  /** The steps of each child, as JSON. @type {string[]} */
  #drawn = [];
  #tail = element("span", { className: "tail" });
  #root;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
  }

  /** @param {Message} reply */
  draw({ content, formatted }) {
    if (formatted !== this.#formatted) this.#rebuild(formatted?.steps ?? []);
    this.#formatted = formatted;
    update(this.#tail, { textContent: formatted ? content.slice(formatted.length) : content.trimStart() });
  }

  /** Blocks that are the same stay, with their selection, focus and scrolling. @param {Step[]} steps */
  #rebuild(steps) {
    const blocks = topBlocks(steps);
    const drawn = blocks.map((block) => JSON.stringify(block));
    let same = 0;
    while (same < drawn.length && drawn[same] === this.#drawn[same]) same++;
    this.#drawn = drawn;
    this.#tail.remove();
    while (this.#root.childNodes.length > same) this.#root.lastChild.remove();
    for (const block of blocks.slice(same)) build(block, this.#root);

    /** @type {Element} */
    let end = this.#root;
    while (end.lastChild instanceof Element && end.lastChild.matches(TAKES_TAIL)) end = end.lastChild;
    if (end.lastChild instanceof Element && end.lastChild.matches(".code")) end = end.lastChild.querySelector("code");
    end.append(this.#tail);
  }
}

/** @param {Step[]} steps @returns {Step[][]} */
function topBlocks(steps) {
  const blocks = [];
  let depth = 0;
  for (const step of steps) {
    if (depth === 0) blocks.push([]);
    blocks.at(-1).push(step);
    if (typeof step !== "string") depth += step ? 1 : -1;
  }
  return blocks;
}

/** @param {Step[]} steps @param {HTMLElement} root */
function build(steps, root) {
  const open = [root];
  for (const step of steps) {
    const parent = open.at(-1);
    if (typeof step === "string") parent.append(step);
    else if (step) open.push(open.length > MAX_DEPTH ? parent : begin(step, parent));
    else finish(open.pop());
  }
}

/** Adds an element, and gives the place for its content. @param {Exclude<Step, string>} step @param {HTMLElement} parent */
function begin({ tag, href, start, language }, parent) {
  const add = (name, properties) => parent.appendChild(element(name, properties));
  if (tag === "pre") {
    const figure = parent.appendChild(clone("code"));
    const code = figure.querySelector("code");
    const button = figure.querySelector("button");
    figure.querySelector(".language").textContent = language ?? "";
    button.onclick = () => copy(code.textContent, button);
    return code;
  }
  if (tag === "a" && /^(https?:\/\/|mailto:)/.test(href)) {
    return add("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
  }
  if (tag === "ol") return add("ol", { start });
  if (tag === "thead") return add("thead").insertRow();
  if (tag === "td" && parent.closest("thead")) return add("th", { scope: "col" });
  return add(HEADINGS[tag] ?? (TAGS.has(tag) ? tag : "span"));
}

/** @param {HTMLElement} node */
function finish(node) {
  // Pasted into a shell, a final line break would run the command.
  if (node.matches("pre > code")) node.textContent = node.textContent.replace(/\n$/, "");
  if (node.matches("a") && !node.textContent) node.append(node.title);
}
