// The HTTP API. URLs are relative, so the page also works behind a proxy that adds a prefix.

import { promptForToken, getToken } from "./auth.js";

const TIMEOUT_MS = 60_000;

/** In `query`, an array repeats its key, and null omits the key. */
export function getJson(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value ?? []].flat().map((element) => [key, element]));
  return sendRequest(`${path}?${new URLSearchParams(pairs)}`, {});
}

export const postJson = (path, body) =>
  sendRequest(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

async function sendRequest(path, options) {
  const sentToken = getToken();
  const headers = { ...options.headers, ...(sentToken && { Authorization: `Bearer ${sentToken}` }) };
  const response = await fetch(`v1/${path}`, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(
    () => Promise.reject(new Error("cobuy is not answering.")),
  );
  if (response.status === 401) {
    if (sentToken === getToken()) await promptForToken();
    return sendRequest(path, options);
  }
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(detail ?? `cobuy answered with status ${response.status}.`);
}
