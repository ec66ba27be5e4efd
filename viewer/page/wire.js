// What crossed the socket: heads, bytes, and when they came.
const SIDES = ["request", "response"];

/** @param {Shown} shown */
function headsOf(shown) {
  /** @type {(head: Head | null, n: number) => Child} */
  const one = (head, n) => {
    if (!head) return null;
    if (head.problem != null) return h("section", h("h3", SIDES[n]), problem(head.problem));
    return h(
      "section",
      h(
        "h3",
        SIDES[n],
        head.masked && h("span", "credentials masked"),
        head.decoded && h("span", "decoded from HTTP/2"),
      ),
      long(head.text.trimEnd(), "pre"),
    );
  };
  return shown.heads.map(one);
}

/**
 * @param {string} hex
 * @param {number} offset
 */
function hexDump(hex, offset) {
  return (hex.match(/.{1,32}/g) ?? [])
    .map((line, n) => {
      const pairs = line.match(/../g) ?? [];
      const letters = pairs
        .map((pair) => String.fromCharCode(parseInt(pair, 16)))
        .join("")
        .replace(/[^ -~]/g, ".");
      return `${(offset + 16 * n).toString(16).padStart(8, "0")}  ${pairs.join(" ").padEnd(47)}  ${letters}\n`;
    })
    .join("");
}

/**
 * @param {Shown} shown
 * @param {string} side
 */
function bodyOf(shown, side) {
  const section = h("section");
  /** @type {(BodyPage & {offset: number})[]} */
  const pages = [];
  let form = "text";
  /** @param {string} name */
  const show = (name) => {
    form = name;
    draw();
  };
  /** @param {string} name */
  const choose = (name) => h("button", { "aria-pressed": form === name, onclick: () => show(name) }, name);
  /** @type {(label: string, wire: string) => Child} */
  const download = (label, wire) =>
    !saved &&
    h("a", { href: `download?${new URLSearchParams({ seq: String(shown.seq), side, wire })}`, download: "" }, label);
  function draw() {
    const { length, codings, next } = pages[pages.length - 1];
    const decoded = form === "text" && codings.length > 0 && h("span", `decoded from ${codings.join(", ")}`);
    fill(
      section,
      h(
        "div.bar",
        h("h3", side, h("span", size(length)), decoded),
        length > 0 && h("span.switch", choose("text"), choose("hex")),
        download("Download", ""),
        download("with head", "1"),
      ),
      length > 0 &&
        h(
          `pre.${form}`,
          pages.map((page) => (form === "text" ? page.text : hexDump(page.hex, page.offset))),
        ),
      next != null &&
        (saved ? quiet("The rest is not in this page.") : h("button.more", { onclick: () => load(next) }, "Show more")),
    );
  }
  /** @type {(offset: number) => Promise<unknown>} */
  const load = (offset) =>
    ask("bytes", { seq: String(shown.seq), side, offset: String(offset) }).then(
      (page) => {
        if (!page) return;
        pages.push({ ...page, offset });
        draw();
      },
      (error) => fill(section, h("h3", side), problem(error.message)),
    );
  load(0);
  return section;
}

/** @param {Shown} shown */
const bytesOf = (shown) => SIDES.map((side) => bodyOf(shown, side));

/**
 * @param {[number, number][]} arrivals
 * @param {number | null} duration_micros
 */
function timingOf(arrivals, duration_micros) {
  const [width, height, left, top] = [640, 200, 64, 12];
  const end = Math.max(duration_micros ?? 0, arrivals[arrivals.length - 1][0], 1);
  const total = arrivals.reduce((sum, [, bytes]) => sum + bytes, 0);
  /** @param {number} micros */
  const x = (micros) => left + (micros / end) * (width - left - 8);
  /** @param {number} bytes */
  const y = (bytes) => height - (bytes / (total || 1)) * (height - top);
  let soFar = 0;
  const steps = arrivals
    .map(([micros, bytes]) => {
      soFar += bytes;
      return `H${x(micros).toFixed(1)}V${y(soFar).toFixed(1)}`;
    })
    .join("");
  const pauses = arrivals
    .slice(1)
    .map(([micros], n) => micros - arrivals[n][0])
    .sort((a, b) => a - b);
  const figures = [
    ["First byte", duration(arrivals[0][0])],
    ["Reads", number(arrivals.length)],
  ];
  if (pauses.length)
    figures.push(
      ["Median pause", duration(pauses[pauses.length >> 1])],
      ["Longest pause", duration(pauses[pauses.length - 1])],
    );
  return [
    figuresOf(figures),
    h(
      "svg.timing",
      { viewBox: `0 0 ${width} ${height + 24}`, role: "img", "aria-label": "Bytes of the response's body over time" },
      [0, 0.5, 1].map((part) => [
        h("line", { x1: left, x2: width - 8, y1: y(total * part), y2: y(total * part) }),
        h("text", { x: left - 8, y: y(total * part) + 4, "text-anchor": "end" }, size(Math.round(total * part))),
        h(
          "text",
          { x: x(end * part), y: height + 20, "text-anchor": ["start", "middle", "end"][part * 2] },
          part ? duration(end * part) : "0",
        ),
      ]),
      h("path.area", { d: `M${left} ${height}${steps}H${x(end)}V${height}Z` }),
      h("path.steps", { d: `M${left} ${height}${steps}H${x(end)}` }),
    ),
    quiet("The response's body as tapstone read it, from the moment the request began."),
  ];
}

/** @param {string[][]} figures */
const figuresOf = (figures) =>
  h(
    "dl.figures",
    figures.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
