// What the script itself tells the reader: the state of the connection, what came of an action, and questions.

const OUTCOME_SHOWN_MS = 15000;

let outcomeTimer;

function element(name, properties = {}) {
  return Object.assign(document.createElement(name), properties);
}

function showConnection(state, explanation = "") {
  document.body.dataset.connection = state;
  const outage = byId("outage");
  outage.hidden = !explanation;
  if (outage.firstChild.textContent !== explanation) outage.firstChild.textContent = explanation;
}

function showOutcome(text, { link, linkText, isFailure = false } = {}) {
  const toast = byId("toast");
  toast.classList.toggle("failure", isFailure);
  toast.replaceChildren(element("p", { textContent: text }));
  if (link) toast.append(element("a", { href: link, textContent: linkText }));
  toast.append(element("button", { textContent: "×", ariaLabel: "Dismiss", onclick: hideOutcome }));
  clearTimeout(outcomeTimer);
  if (!isFailure) outcomeTimer = setTimeout(() => toast.matches(":hover, :focus-within") || hideOutcome(), OUTCOME_SHOWN_MS);
}

function hideOutcome() {
  byId("toast").replaceChildren();
}

// The dialog opens with the focus on "no", so a second Enter confirms nothing.
function confirmed({ question, detail, yes }) {
  const dialog = byId("question");
  byId("question-title").textContent = question;
  byId("question-detail").textContent = detail;
  byId("yes").textContent = yes;
  dialog.returnValue = "";
  dialog.showModal();
  holdBack(byId("yes"));
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
