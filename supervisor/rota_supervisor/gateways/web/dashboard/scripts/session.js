// Who is asking. The token lives in localStorage, which unlike a cookie belongs to this port alone.

const TOKEN_ITEM = `rota token ${new URL(document.documentElement.dataset.root, location).pathname}`;

const byId = (id) => document.getElementById(id);
const storedToken = () => localStorage.getItem(TOKEN_ITEM);

function call(url, { body, timeoutMs = 20000 } = {}) {
  const token = storedToken();
  // A proxy may rewrite the Host header, which would leave the gateway nothing to compare Origin with.
  const headers = { "Rota-Host": location.host, ...(token && { Authorization: `Bearer ${token}` }) };
  const { csrfHeader, csrfToken } = byId("page").dataset;
  if (csrfHeader) headers[csrfHeader] = csrfToken;
  const post = body && { method: "POST", body: JSON.stringify(body) };
  if (post) headers["Content-Type"] = "application/json";
  return fetch(url, { ...post, headers, redirect: "manual", signal: AbortSignal.timeout(timeoutMs) });
}

function markSignedIn() {
  document.body.classList.toggle("signed-in", storedToken() !== null);
}

function signIn(form) {
  localStorage.setItem(TOKEN_ITEM, form.querySelector("input").value.trim());
  openView();
}

// It asks nothing of the node, which may be down.
function signOut() {
  localStorage.removeItem(TOKEN_ITEM);
  stopLoading();
  byId("question").close();
  hideOutcome();
  showConnection("unknown");
  document.title = "Sign in · Rota";
  byId("page").replaceChildren(byId("signed-out").content.cloneNode(true));
  byId("sign-in").querySelector("input").focus();
  markSignedIn();
}
