"use strict";
const all = (selector) => document.querySelectorAll(selector);

function choose(point) {
  for (const each of all("[data-point]")) each.classList.toggle("chosen", each.dataset.point === point);
  for (const each of all(".pick")) each.hidden = each.id !== `point-${point}`;
  for (const each of all("[name=point]")) each.checked = each.value === point;
}

async function copy(button) {
  const code = button.parentNode.querySelector("code");
  let copied = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // A page served over plain HTTP has no clipboard object.
    getSelection().selectAllChildren(code);
    copied = document.execCommand("copy");
  }
  button.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

for (const each of all("[data-point]")) each.addEventListener("click", () => choose(each.dataset.point));
for (const each of all("[name=point]:checked")) choose(each.value);
for (const each of all(".copy")) each.addEventListener("click", () => copy(each));
document.body.classList.add("scripted");
