// The access token. It is stored in the tab's session storage, never in a URL.

import { getElement } from "./dom.js";

const STORAGE_KEY = "cobuy-token";
const dialog = getElement("token-dialog");
const input = getElement("token");
const clearButton = getElement("clear-token");
const pendingResolvers = [];

export const getToken = () => sessionStorage.getItem(STORAGE_KEY);

/** Resolves when a token is submitted. Concurrent unauthorized requests share one dialog. */
export function promptForToken() {
  getElement("token-error").hidden = !getToken();
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => pendingResolvers.push(resolve));
}

dialog.addEventListener("submit", () => {
  sessionStorage.setItem(STORAGE_KEY, input.value.trim());
  input.value = "";
  clearButton.hidden = false;
  for (const resolve of pendingResolvers.splice(0)) resolve();
});

// The page is unusable without a token, so Escape does not close the dialog.
dialog.addEventListener("close", () => pendingResolvers.length && !dialog.open && dialog.showModal());

clearButton.hidden = !getToken();
clearButton.addEventListener("click", () => {
  sessionStorage.removeItem(STORAGE_KEY);
  location.reload();
});
