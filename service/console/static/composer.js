// The box in which a message is written.

import { el, problemLine } from "./dom.js";

/** `submit(text)` sends it. The text stays in the box unless that succeeds. */
export function composer(label, submit) {
  const box = el("textarea", { rows: 2, required: true, "aria-label": label, placeholder: label, onkeydown });
  const button = el("button.primary", {}, "Send");
  const problem = problemLine();
  const form = el("form.composer", { onsubmit }, el("div.row", {}, box, button), problem);

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (button.disabled) return;
    button.disabled = box.readOnly = true;
    try {
      await submit(box.value);
      box.value = problem.textContent = "";
    } catch (error) {
      problem.textContent = error.message;
    }
    button.disabled = box.readOnly = false;
  }

  return { form, box, relabel: (text) => (box.placeholder = box.ariaLabel = text) };
}
