// The search and the filters. The form only ever mirrors the address.
import { activeFilters, filterNames, linkTo, linkWith, looksLikeId, moveTo } from "./address.js";
import { byId, draw, h } from "./dom.js";
import { placeOf } from "./rows.js";
import { ask } from "./source.js";
import { saved, state } from "./state.js";

const TYPING_PAUSE = 150;
const filterForm = /** @type {HTMLFormElement} */ (byId("filters"));
const filterFields = /** @type {HTMLInputElement[]} */ ([...filterForm.querySelectorAll("[name]")]);

function applyTyped() {
  clearTimeout(state.typingTimer);
  state.typingTimer = undefined;
  moveTo(linkWith({ ...Object.fromEntries(filterFields.map(({ name, value }) => [name, value])), at: "" }));
}

/** Opens the exchange with the id that was typed, or else the first hit of what was typed, once that is known. */
async function openFirstHit() {
  applyTyped();
  const text = state.address.text ?? "";
  const found = looksLikeId(text) && (await ask("find", { id: text }).catch(() => null));
  const { list } = state;
  await list?.ready;
  if ((state.address.text ?? "") !== text) return;
  const first = list?.view === state.address.view && list.rows.find((row) => row.type !== "gap");
  if (found) location.hash = linkTo({ view: "exchanges", seq: String(found.seq), text: "" });
  else if (first) location.hash = linkTo(placeOf(first));
  if (found || first) byId("pane").focus();
}

export function drawFilters() {
  const filters = activeFilters();
  if (state.typingTimer === undefined) {
    for (const field of filterFields) {
      const value = state.address[field.name] ?? "";
      if (field.value !== value) field.value = value;
    }
  }
  const chip = (/** @type {[string, string]} */ [name, value]) =>
    h(
      "a.chip",
      { key: name, href: linkWith({ [name]: "", at: "" }), "aria-label": `${name}: ${value}. Remove this filter` },
      `${name}: `,
      h("span", value),
    );
  draw(
    byId("chips"),
    Object.entries(filters)
      .filter(([name]) => name !== "text")
      .map(chip),
  );
}

export function watchFilters() {
  const toggle = byId("more-filters");
  toggle.hidden = Boolean(saved);
  for (const field of filterFields) (field.closest("label") ?? field).hidden = !filterNames().includes(field.name);
  toggle.onclick = () => toggle.setAttribute("aria-expanded", String(!byId("fields").toggleAttribute("hidden")));
  filterForm.onsubmit = (event) => event.preventDefault();
  filterForm.oninput = () => {
    clearTimeout(state.typingTimer);
    state.typingTimer = setTimeout(applyTyped, TYPING_PAUSE);
  };
  byId("search").onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Enter") openFirstHit();
    if (event.key === "Escape") {
      filterFields[0].value = "";
      applyTyped();
    }
  };
}
