// Text from the user, the model or the server only ever goes into text nodes.

const byId = (id) => document.getElementById(id);
const randomId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

let models = [];
let messages = [];
let conversation = randomId();
let running = null;

function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function showError(message) {
  Object.assign(byId("error"), { textContent: message, hidden: !message });
}

async function call(path, options = {}) {
  // A proxy in front of several replicas keeps a conversation on one of them by this id.
  const headers = { "Content-Type": "application/json", "X-Conversation-Id": conversation };
  if (byId("key").value) headers.Authorization = `Bearer ${byId("key").value}`;
  const response = await fetch(path, { ...options, headers });
  byId("unlock").hidden = response.status !== 401;
  if (response.ok) return response;
  if (response.status === 401) throw new Error("This server needs its API key.");
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter((event) => event.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection ended before the reply did.");
}

function describeModel() {
  const continues = models.find(({ id }) => id === byId("model").value)?.has_chat_template === false;
  byId("notice").hidden = !continues;
  byId("text").placeholder = continues ? "Write the start of a text" : "Send a message";
}

async function listModels() {
  const { data } = await (await call("v1/models")).json();
  models = data.filter(({ tasks }) => tasks?.includes("generate") ?? true);
  if (!byId("model").length) byId("model").append(...models.map(({ id }) => new Option(id, id)));
  describeModel();
}

function showEnding(view, { trefoil: run, finish_reason, receipt }) {
  const facts = [
    `${run.tokens_per_second.toFixed(1)} tokens/s`,
    `${run.token_ids.length} tokens${finish_reason === "length" ? " (the limit)" : ""}`,
    `first after ${Math.round(run.first_token_ms)} ms`,
  ];
  view.querySelector(".speed").textContent = facts.join(" · ");
  view.querySelector(".kernels").append(...run.kernels.map((id) => element("li", "", id)));
  if (receipt) {
    const file = new Blob([JSON.stringify(receipt, null, 2)], { type: "application/json" });
    Object.assign(view.querySelector(".receipt"), { href: URL.createObjectURL(file), hidden: false });
  }
}

function showChoice(view, choice) {
  const scroller = byId("scroller");
  const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  const { content, reasoning_content: thought } = choice.delta;
  if (content) view.querySelector(".text").append(content);
  if (thought) {
    view.querySelector(".thought").hidden = false;
    view.querySelector(".thought p").append(thought);
  }
  if (choice.trefoil) showEnding(view, choice);
  if (follows) scroller.scrollTop = scroller.scrollHeight;
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

async function send(content) {
  const history = messages;
  const question = element("p", "user", content);
  const view = byId("reply").content.firstElementChild.cloneNode(true);
  history.push({ role: "user", content });
  byId("log").append(question, view);
  view.ariaBusy = "true";
  view.scrollIntoView();
  showError("");
  setRunning(new AbortController());
  let failed = false;
  try {
    const model = byId("model").value || undefined;
    const body = JSON.stringify({ model, messages: history, stream: true, receipt: true });
    const response = await call("v1/chat/completions", { method: "POST", body, signal: running.signal });
    for await (const chunk of chunks(response)) showChoice(view, chunk.choices[0]);
  } catch (error) {
    failed = true;
    if (error.name !== "AbortError") showError(error.message);
  }
  view.ariaBusy = "false";
  setRunning(null);
  const reply = view.querySelector(".text").textContent;
  if (failed && !reply) {
    // Nothing came of it, so the message goes back to be edited or sent again.
    history.pop();
    question.remove();
    view.remove();
    byId("text").value ||= content;
  } else {
    history.push({ role: "assistant", content: reply });
    // Whether a model has a template is known only once it has been loaded.
    await refresh();
  }
}

const refresh = () => listModels().catch((error) => showError(error.message));

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const content = byId("text").value;
  if (running || !content.trim()) return;
  byId("text").value = "";
  send(content);
});
byId("text").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  showError("");
  refresh();
});
byId("clear").addEventListener("click", () => {
  running?.abort();
  for (const link of byId("log").querySelectorAll(".receipt")) URL.revokeObjectURL(link.href);
  messages = [];
  conversation = randomId();
  byId("log").replaceChildren();
  showError("");
  byId("text").focus();
});
byId("stop").addEventListener("click", () => running?.abort());
byId("model").addEventListener("change", describeModel);
refresh();
