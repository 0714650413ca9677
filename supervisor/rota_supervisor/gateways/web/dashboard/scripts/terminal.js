// Shows text as a terminal would: carriage returns redraw, colours colour, and other escape codes vanish.
// It only ever makes text nodes, so output cannot become markup.

const SEQUENCE = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-Z\\^-~]|[\r\n\b\x07]/g;
const UNFINISHED_SEQUENCE = /\x1b(?:\[[0-?]{0,40}|\][^\x07\x1b\n]{0,2000}\x1b?|[ -/]?)$/;
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const FARTHEST_MOVE = 500;

function spelledOut(character) {
  const code = character.charCodeAt(0).toString(16);
  return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
}

// The nearest of the eight basic colours, since the content policy allows classes but no styles.
function basicColour(red, green, blue) {
  const high = Math.max(red, green, blue);
  const bits = [red, green, blue].reduce((sum, part, index) => sum + (part > 0.6 * high ? 1 << index : 0), 0);
  return bits || 7;
}

function paletteColour(number) {
  if (number < 16) return number % 8;
  const cube = number - 16;
  return number > 231 ? 7 : basicColour(Math.floor(cube / 36), Math.floor(cube / 6) % 6, cube % 6);
}

// The part of a line's pieces that lies between two columns.
function columns(pieces, from, to = Infinity) {
  let start = 0;
  return pieces.flatMap(({ text, style }) => {
    const part = text.slice(Math.max(0, from - start), Math.max(0, to - start));
    start += text.length;
    return part ? [{ text: part, style }] : [];
  });
}

class Terminal {
  constructor(screen) {
    this.screen = screen;
    this.changed = new Set();
    this.reset();
  }

  // Nothing above this point can be redrawn afterwards.
  reset() {
    Object.assign(this, { lines: [], row: 0, column: 0, colour: null, isBold: false, isFaint: false, rest: "" });
  }

  note(text) {
    this.draw();
    this.reset();
    this.screen.append(element("span", { className: "note", textContent: `${text}\n` }));
  }

  write(more) {
    const all = this.rest + more;
    this.rest = UNFINISHED_SEQUENCE.exec(all.slice(-2100))?.[0] ?? "";
    const text = all.slice(0, all.length - this.rest.length);
    let end = 0;
    for (const found of text.matchAll(SEQUENCE)) {
      this.print(text.slice(end, found.index));
      this.obey(...found);
      end = found.index + found[0].length;
    }
    this.print(text.slice(end));
    this.draw();
  }

  currentLine() {
    while (this.lines.length <= this.row) {
      const line = { pieces: [], length: 0, view: element("span") };
      this.lines.push(line);
      this.changed.add(line);
    }
    this.changed.add(this.lines[this.row]);
    return this.lines[this.row];
  }

  print(raw) {
    if (!raw) return;
    const text = raw.replace(UNPRINTABLE, spelledOut);
    const line = this.currentLine();
    const styles = [this.colour !== null && `colour-${this.colour}`, this.isBold && "bold", this.isFaint && "faint"];
    const piece = { text, style: styles.filter(Boolean).join(" ") };
    const end = this.column + text.length;
    if (this.column > line.length) line.pieces.push({ text: " ".repeat(this.column - line.length), style: "" });
    if (this.column >= line.length) line.pieces.push(piece);
    else line.pieces = [...columns(line.pieces, 0, this.column), piece, ...columns(line.pieces, end)];
    line.length = Math.max(line.length, end);
    this.column = end;
  }

  obey(sequence, parameters, command) {
    const count = Math.min(parseInt(parameters) || 1, FARTHEST_MOVE);
    if (sequence === "\n") {
      this.currentLine();
      this.row += 1;
    }
    if (sequence === "\n" || sequence === "\r" || command === "F") this.column = 0;
    if (sequence === "\b" || command === "D") this.column = Math.max(0, this.column - count);
    if (command === "C") this.column += count;
    if (command === "G") this.column = count - 1;
    if (command === "A" || command === "F") this.row = Math.max(0, this.row - count);
    if (command === "B") this.row = Math.min(this.lines.length, this.row + count);
    if (command === "K") this.erase(parseInt(parameters) ? 0 : this.column);
    if (command === "m") this.setStyle(parameters.split(/[;:]/).map(Number));
  }

  erase(from) {
    const line = this.currentLine();
    line.pieces = columns(line.pieces, 0, from);
    line.length = Math.min(line.length, from);
  }

  setStyle(codes) {
    while (codes.length) {
      const code = codes.shift();
      if (code === 0 || code === 22) this.isBold = this.isFaint = false;
      if (code === 0 || code === 39) this.colour = null;
      if (code === 1) this.isBold = true;
      if (code === 2) this.isFaint = true;
      if ((code >= 30 && code < 38) || (code >= 90 && code < 98)) this.colour = code % 10;
      if (code === 38 || code === 48) {
        const colour = codes.shift() === 5 ? paletteColour(codes.shift()) : basicColour(...codes.splice(0, 3));
        if (code === 38) this.colour = colour;
      }
    }
  }

  draw() {
    const inUse = selectionEnds();
    for (const line of this.changed) {
      const fresh = element("span");
      for (const { text, style } of line.pieces) {
        fresh.append(style ? element("span", { className: style, textContent: text }) : text);
      }
      fresh.append("\n");
      fresh.normalize();
      if (line.view.isConnected) patch(line.view, fresh, inUse);
      else this.screen.append((line.view = fresh));
    }
    this.changed.clear();
    const unreachable = Math.max(0, Math.min(this.row, this.lines.length - FARTHEST_MOVE));
    this.lines.splice(0, unreachable);
    this.row -= unreachable;
  }
}
