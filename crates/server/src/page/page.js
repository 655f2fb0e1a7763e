// Joins the controls to the current conversation, and draws the page at most once a frame.

import { useKey } from "./api.js";
import { joined } from "./conversation.js";
import { announce, byId, show, update } from "./dom.js";
import { library } from "./library.js";
import { Formatter } from "./markdown.js";
import { models } from "./models.js";
import { closeDrawer, drawSidebar } from "./sidebar.js";
import { tabKey } from "./store.js";
import { drawTranscript, goToEnd } from "./transcript.js";

// The model list reports these too, and knows when they are over.
const SERVER_PROBLEMS = ["unreachable", "invalid_api_key"];
const text = byId("text");
const touch = matchMedia("(pointer: coarse)");
const formatter = new Formatter(redraw);
let current = library.blank;
let frame = 0;

function redraw() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    if (!library.has(current)) go(library.blank, "replaceState");
    drawControls();
    drawProblems();
    drawSidebar(current.id);
    drawTranscript(current, retry);
    formatReplies(current);
  });
}

function drawControls() {
  const { settings, running, title } = current;
  const model = models.pick(settings.model);
  const continues = model?.has_chat_template === false;
  const select = byId("model");
  const ids = models.all.map(({ id }) => id);
  if (String(ids) !== String([...select.options].map(({ value }) => value))) {
    select.replaceChildren(...ids.map((id) => new Option(id, id)));
  }
  update(select, { value: model?.id ?? "", hidden: !model });
  update(document, { title: title ? `${title} · Trefoil` : "Trefoil" });
  update(byId("title"), { textContent: title || "New chat" });
  update(byId("continues"), { hidden: !continues || current.messages.length > 0 });
  update(text, { value: current.draft, placeholder: continues ? "Start a text" : "Send a message" });
  if (!CSS.supports("field-sizing", "content")) {
    text.style.height = "auto";
    text.style.height = `${text.scrollHeight}px`;
  }
  if (!running && document.activeElement === byId("stop")) focusComposer();
  update(byId("stop"), { hidden: !running });
  update(byId("send"), { ariaDisabled: String(Boolean(running) || !text.value.trim()) });
  const inEffect = [
    settings.system.trim() && "system prompt",
    ...["temperature", "seed", "thinking"].map((name) => settings[name] && `${name} ${settings[name]}`),
  ];
  update(byId("in-effect"), { textContent: inEffect.filter(Boolean).join(" · ") });
}

function drawProblems() {
  const own = current.problem;
  const over = SERVER_PROBLEMS.includes(own?.code);
  const problem = models.problem ?? (over ? { code: "", message: "That did not get through. Try again." } : own);
  const locked = problem?.code === "invalid_api_key";
  const asksForKey = locked && byId("unlock").hidden;
  update(byId("unsaved"), { hidden: !library.saveFailed });
  update(byId("problem"), { hidden: !problem });
  show(byId("problem-text"), problem?.message ?? "");
  update(byId("move"), { hidden: problem?.code !== "full" || !current.draft });
  if (!locked && byId("unlock").contains(document.activeElement)) focusComposer();
  update(byId("unlock"), { hidden: !locked });
  // In the middle of a message, the next letters would go into the key.
  if (asksForKey && !text.value) byId("key").focus();
}

/** @param {typeof current} conversation */
function formatReplies(conversation) {
  for (const { reply } of conversation.turns.reverse().filter(({ reply }) => reply)) {
    const growing = reply === conversation.running?.reply;
    // The steps are saved too, so that opening a conversation takes no requests.
    formatter.format(reply, growing).then((changed) => changed && reply.ended && conversation.save(reply));
  }
}

/** On a touch screen the composer's keyboard would cover the reply, so it opens only by a tap. */
function focusComposer() {
  (touch.matches && document.activeElement !== text ? byId("scroller") : text).focus();
}

/** @param {typeof current} conversation @param {"pushState" | "replaceState"} how */
function go(conversation, how) {
  const hash = conversation.id && `#${conversation.id}`;
  if (hash !== location.hash) history[how](null, "", hash || location.pathname);
  current = conversation;
  // At once, or a key that is pressed before the next frame would save the wrong draft.
  update(text, { value: current.draft });
  redraw();
}

async function followAddress() {
  const { hash } = location;
  const conversation = await library.open(hash.slice(1));
  if (hash !== location.hash) return;
  go(conversation, "replaceState");
  text.readOnly = false;
  if (!touch.matches && byId("unlock").hidden) text.focus();
}

function newChat() {
  closeDrawer();
  go(library.blank, "pushState");
  text.focus();
}

function begin() {
  announce("Writing a reply.");
  focusComposer();
  goToEnd();
}

function retry() {
  current.retry();
  begin();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  const content = current.draft;
  if (current.running || !content.trim()) return focusComposer();
  current.draft = "";
  go(current === library.blank ? library.create() : current, "pushState");
  current.send(content);
  begin();
};
text.oninput = () => (current.draft = text.value);
text.onkeydown = (event) => {
  // Safari ends a composition before this event, and leaves only the code 229 to tell.
  if (event.key !== "Enter" || event.isComposing || event.keyCode === 229) return;
  // A phone's keyboard has no Shift+Enter.
  if (!event.ctrlKey && !event.metaKey && (event.shiftKey || touch.matches)) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
byId("stop").onclick = () => current.stop();
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && !document.querySelector("dialog[open]")) current.stop();
});
byId("latest").onclick = () => {
  focusComposer();
  goToEnd();
};
byId("new").onclick = newChat;
byId("move").onclick = () => {
  library.blank.draft = joined(library.blank.draft, current.draft);
  library.blank.settings = current.settings;
  current.draft = "";
  newChat();
};

const options = byId("options");
byId("tune").onclick = () => {
  for (const field of options.querySelectorAll("[name]")) field.value = current.settings[field.name];
  byId("settings").showModal();
};
options.oninput = ({ target }) => (current.settings = { ...current.settings, [target.name]: target.value });
byId("model").onchange = ({ target }) => (current.settings = { ...current.settings, model: target.value });
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  useKey(tabKey(byId("key").value.trim()));
  // An empty field shows that a second wrong key was tried too.
  byId("key").value = "";
  models.refresh();
};

library.addEventListener("change", () => {
  // A message that comes back, or another tab's draft, must be in the field before the next key.
  update(text, { value: current.draft });
  redraw();
});
library.addEventListener("end", (/** @type {CustomEvent} */ { detail }) => announce(detail.mark || "The reply is complete."));
models.addEventListener("change", redraw);
models.addEventListener("recover", () => formatter.forgetFailures());
// Whoever restarts the server has been to another window.
addEventListener("focus", () => models.refresh());
byId("model").onfocus = () => models.refresh();
addEventListener("hashchange", followAddress);
addEventListener("beforeunload", (event) => library.saveFailed && event.preventDefault());

useKey(tabKey());
models.refresh();
followAddress();
