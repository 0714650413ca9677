// Follows the output of a run or a service. Only what is new is fetched, and it is added below what is shown.

const MOST_BYTES_AT_ONCE = 500_000;
const SERVICE_TAIL_BYTES = 100_000;
const MOST_LINES = 30_000;

const followers = new WeakMap();

async function followOutput() {
  const section = document.querySelector("[data-output]");
  const screen = section?.querySelector(".terminal");
  if (!screen) return;
  if (!followers.has(screen)) {
    followers.set(screen, { terminal: new Terminal(screen), decoder: new TextDecoder(), offset: 0, headings: 0 });
  }
  const follower = followers.get(screen);
  if (follower.isBusy) return;
  follower.isBusy = true;
  // After a failure the next refresh tries again.
  const write = await ("size" in section.dataset ? fetchOfRun : fetchOfService)(section.dataset, follower).catch(() => null);
  follower.isBusy = false;
  screen.classList.toggle("unreadable", write === null);
  if (!write) return;
  const isFollowing = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 8 && !selectionEnds().length;
  write();
  if (!isFollowing) return;
  dropOldestLines(screen);
  screen.scrollTop = screen.scrollHeight;
}

async function fetched(url) {
  const response = await call(url, { timeoutMs: 60000 });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response;
}

async function fetchOfRun({ output, size, headings }, follower) {
  if (Number(size) <= follower.offset) return;
  const response = await fetched(`${output}?offset=${Math.max(follower.offset, size - MOST_BYTES_AT_ONCE)}`);
  const bytes = new Uint8Array(await response.arrayBuffer()).slice(-2 * MOST_BYTES_AT_ONCE);
  const end = Number(response.headers.get("Rota-Offset"));
  // Bytes past the size that the page gave may be of an attempt that the page has no heading for yet.
  const known = bytes.slice(0, Math.max(0, bytes.length - Math.max(0, end - size)));
  return () => writeOfRun(follower, known, end - bytes.length, JSON.parse(headings));
}

function writeOfRun(follower, bytes, start, headings) {
  const { terminal, decoder } = follower;
  const end = start + bytes.length;
  if (start > follower.offset) {
    // What comes before the first line's end may be half a character, or half an escape code.
    const skipped = Math.max(0, bytes.subarray(0, 4096).indexOf(10) + 1);
    const missed = start + skipped - follower.offset;
    terminal.note(`${missed.toLocaleString("en")} bytes are left out here. Download has them.`);
    follower.offset += missed;
  }
  // An attempt's first output is shown before it is known that another attempt will follow.
  if (headings.length && !follower.headings && terminal.screen.querySelector(":scope > :not(.note)")) {
    terminal.screen.prepend(element("span", { className: "note", textContent: `${headings[0][1]}\n` }));
    follower.headings = 1;
  }
  const writeUpTo = (offset) => {
    if (offset <= follower.offset) return;
    terminal.write(decoder.decode(bytes.subarray(follower.offset - start, offset - start), { stream: true }));
    follower.offset = offset;
  };
  for (; headings[follower.headings]?.[0] < end; follower.headings++) {
    const [from, title] = headings[follower.headings];
    writeUpTo(from);
    if (!(headings[follower.headings + 1]?.[0] <= follower.offset)) terminal.note(title);
  }
  writeUpTo(end);
}

async function fetchOfService({ output }, follower) {
  const from = follower.cursor ? { cursor: follower.cursor } : { tail: SERVICE_TAIL_BYTES };
  let response = await fetched(`${output}?${new URLSearchParams(from)}`);
  let bytes = await response.arrayBuffer();
  // A service may write faster than a page can follow.
  const isBehind = bytes.byteLength > MOST_BYTES_AT_ONCE;
  if (isBehind) {
    response = await fetched(`${output}?tail=${SERVICE_TAIL_BYTES}`);
    bytes = await response.arrayBuffer();
  }
  follower.cursor = response.headers.get("Rota-Cursor");
  return () => {
    if (isBehind) follower.terminal.note("Some output is left out here. Download has it.");
    follower.terminal.write(follower.decoder.decode(bytes, { stream: true }));
  };
}

function dropOldestLines(screen) {
  if (screen.childElementCount <= MOST_LINES) return;
  for (let count = screen.childElementCount - MOST_LINES; count >= 0; count--) screen.firstChild.remove();
  screen.prepend(element("span", { className: "note", textContent: "Earlier lines are left out. Download has them.\n" }));
}

// A run's output comes whole. A service's comes a megabyte at a time, with a cursor for the next part.
async function allParts(url) {
  const response = await fetched(url);
  const part = await response.blob();
  const cursor = response.headers.get("Rota-Cursor");
  const isLast = !cursor || part.size < SERVICE_TAIL_BYTES;
  return [part, ...(isLast ? [] : await allParts(`${url.split("?")[0]}?${new URLSearchParams({ cursor })}`))];
}

// A plain link could not carry the token.
async function download({ download: url, file }) {
  try {
    const href = URL.createObjectURL(new Blob(await allParts(url)));
    element("a", { href, download: file }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  } catch {
    showOutcome("The output could not be fetched.", { isFailure: true });
  }
}
