// The server's routes, and its failures in words that say what to do.

/**
 * @typedef {{id: string, context?: number, has_chat_template?: boolean, tasks?: string[]}} Model
 * @typedef {{model: string, system: string, temperature: string, seed: string, thinking: string}} Settings
 * @typedef {string | null | {tag: string, href?: string, start?: number, language?: string}} Step
 */

/** A failure. Its code is the server's, or `unreachable`. */
export class Problem extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

const ADVICE = {
  invalid_value: "Check the settings.",
  model_not_found: "Choose another model.",
  wrong_task: "Choose another model.",
  model_not_loaded: "Choose another model, or check the server's files.",
  no_memory: "Try again later, or choose a smaller model.",
  queue_full: "Try again in a moment.",
  warming_up: "Try again in a moment.",
  request_timeout: "Try again, or serve with a longer --request-timeout.",
  request_too_large: "Send less text.",
  host_not_allowed: "Ask whoever runs the server.",
  origin_not_allowed: "Ask whoever runs the server.",
};

let key = "";

/** @param {string} value */
export function useKey(value) {
  key = value;
}

const unreachable = () =>
  new Problem("unreachable", "The server cannot be reached. Check that trefoil serve is running; this page keeps trying.");

function unauthorized() {
  const what = key ? "The server refused that key." : "This server needs its API key.";
  return new Problem("invalid_api_key", `${what} Enter the one that it got from --api-key or TREFOIL_API_KEY.`);
}

/** @param {{code: string, message: string}} error As the server sends it. */
function explain({ code, message }) {
  if (code === "context_length_exceeded") {
    // What to shorten depends on the conversation, so the caller gives the advice.
    return new Problem(code, message.replace("; shorten it", ""));
  }
  return new Problem(code, `The server says: ${message}. ${ADVICE[code] ?? "Try again."}`);
}

/** @param {string} path @param {RequestInit} options */
async function call(path, options) {
  const headers = new Headers(options.headers);
  if (options.body) headers.set("Content-Type", "application/json");
  try {
    if (key) headers.set("Authorization", `Bearer ${key}`);
  } catch {
    // No header can hold this key.
    throw unauthorized();
  }
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw unreachable();
  });
  if (response.ok) return response;
  if (response.status === 401) throw unauthorized();
  const body = await response.json().catch(() => null);
  if (body?.error?.message) throw explain(body.error);
  // A proxy answers like this for a server that is gone.
  if (response.status >= 502) throw unreachable();
  throw new Problem("unknown", `The server answered with the status ${response.status}. Try again.`);
}

/** @param {string} path @param {RequestInit} [options] */
async function callBriefly(path, options) {
  return (await call(path, { ...options, signal: AbortSignal.timeout(15_000) })).json();
}

/** The models that can chat. @returns {Promise<Model[]>} */
export async function listModels() {
  const { data } = await callBriefly("v1/models");
  return data.filter(({ tasks }) => tasks?.includes("generate") ?? true);
}

/** @param {string} text @returns {Promise<Step[]>} */
export const parseMarkdown = (text) => callBriefly("markdown", { method: "POST", body: JSON.stringify({ text }) });

// A seed has 64 bits and a JavaScript number 53, so within the page seeds are strings.
const parse = (json) => JSON.parse(json.replace(/"seed":(\d+)/g, '"seed":"$1"'));

/** JSON, with its seeds as numbers again. @param {object} value @param {number} [indent] */
export const stringify = (value, indent) =>
  JSON.stringify(value, null, indent).replace(/"seed":( ?)"(-?\d+)"/g, '"seed":$1$2');

/**
 * Yields the chunks of a reply.
 * @param {string} id A proxy keeps a conversation on one replica by this.
 * @param {{role: string, content: string}[]} history
 * @param {Settings} settings
 * @param {AbortSignal} signal
 */
export async function* chat(id, history, { model, system, temperature, seed, thinking }, signal) {
  const body = stringify({
    model: model || undefined,
    messages: system.trim() ? [{ role: "system", content: system }, ...history] : history,
    temperature: temperature ? Number(temperature) : undefined,
    // JSON allows no leading zeros. What is not a number is left for the server to refuse.
    seed: seed.replace(/^(-?)0+(?=\d)/, "$1") || undefined,
    enable_thinking: { on: true, off: false }[thinking],
    stream: true,
    stream_options: { include_usage: true },
    receipt: true,
  });
  const headers = { "X-Conversation-Id": id };
  const response = await call("v1/chat/completions", { method: "POST", headers, body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true, value: "" }));
    if (done || signal.aborted) throw unreachable();
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter((event) => event.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = parse(event.slice("data: ".length));
      if (chunk.error) throw explain(chunk.error);
      yield chunk;
    }
  }
}
