// Stands first in the page, so that it still runs when the rest of the file is cut off.

function showDamage(reason) {
  const [message, title, advice] = ["div", "b", "p"].map((tag) => document.createElement(tag));
  message.id = "empty";
  title.append("This profile cannot be shown");
  advice.append(`The file is damaged${reason}. Copy or export it again.`);
  message.append(title, advice);
  document.body.replaceChildren(message);
}

addEventListener("DOMContentLoaded", () => {
  if ("started" in document.body.dataset) return;
  if (document.querySelector("script + #end")) showDamage(", or this browser is too old");
  else showDamage(": it was cut short");
});
