// Buttons and forms that change something. One press does one thing, and the node says what came of it.

// A button that has just appeared or acted rests this long, which is longer than the gap in a double click.
const BUTTON_REST_MS = 800;
const ACTION_TIMEOUT_MS = 60000;
const WORKING_AFTER_MS = 600;

const resting = new Set();
let isActing = false;

const actionButtons = () => document.querySelectorAll("button[data-post], form[data-post] button");

function markButtons() {
  for (const button of actionButtons()) button.ariaDisabled = isActing || resting.has(button) ? "true" : null;
}

// `disabled` would take the focus away.
function holdBack(button) {
  resting.add(button);
  button.ariaDisabled = "true";
  setTimeout(() => endRest(button), BUTTON_REST_MS);
}

function endRest(button) {
  resting.delete(button);
  button.ariaDisabled = null;
  markButtons();
}

function fieldsOf(form) {
  const fields = [...form.elements].filter((field) => field.name && !field.closest("label[data-gone]"));
  return fields.map(({ name, value, dataset }) => [
    name,
    "time" in dataset ? withZone(value) : "trim" in dataset ? value.trim() : value,
  ]);
}

async function act(source) {
  if (isActing || resting.has(source.querySelector("button") ?? source)) return;
  const isForm = source.matches("form");
  const url = source.dataset.post;
  const body = { ...JSON.parse(source.dataset.body), ...(isForm && Object.fromEntries(fieldsOf(source))) };
  const item = source.parentElement.closest("main [id]");
  isActing = true;
  markButtons();
  hideOutcome();
  let answer = await post(url, body);
  if (answer.question && !byId("sign-in")) answer = (await confirmed(answer)) ? await post(url, answer.body) : {};
  if (!byId("sign-in") && (answer.message || answer.failure)) {
    const link = answer.link && new URL(answer.link, new URL(url, location));
    showOutcome(answer.message ?? answer.failure, { link, linkText: answer.link_text, isFailure: !answer.message });
    if (isForm && answer.message) {
      source.reset();
      // A field with the focus would keep a form on the page that has done its work.
      if (source.contains(document.activeElement)) source.querySelector("button").focus();
    }
    await load();
    if (document.activeElement === document.body) focusOn(item?.isConnected ? item : byId("toast"));
  }
  isActing = false;
  actionButtons().forEach(holdBack);
}

async function post(url, body) {
  const once = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0"));
  const working = setTimeout(() => showOutcome("Waiting for the node…"), WORKING_AFTER_MS);
  const response = await call(`${url}?once=${once.join("")}`, { body, timeoutMs: ACTION_TIMEOUT_MS }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  clearTimeout(working);
  hideOutcome();
  if (response?.ok && answer) return answer;
  if (response && response.status < 500 && !response.ok) {
    const cause = answer?.error ?? "the request was refused; you may have to sign in again";
    return { failure: `Not done: ${cause}${cause.endsWith("?") ? "" : "."}` };
  }
  return { failure: `It is not known whether this was done: ${answer?.error ?? "the node did not answer"}.` };
}
